"""Turns a client call's type and keywords into a chat request for each input, and parses the answers."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from os import PathLike
from typing import Any

from grammar_cache.request_errors import GramserveError
from gramserve.calibrated import CalibratedQuestion
from gramserve.errors import ClosedEarlyError
from gramserve.keywords import chat_fields
from gramserve.kinds import format_of
from gramserve.servers import Json

Messages = str | list[dict[str, Any]] | Mapping[str, Any] | PathLike[str]
"""Chat messages, or one user message. With a calibration: a row's columns, or its only text or file."""


class Question:
    def __init__(
        self,
        default_model: str | None,
        kind: Any,
        /,
        *,
        system: str | list[Json] | None = None,
        instructions: str | None = None,
        timeout: float | None = None,
        allow_closed_early: bool = False,
        calibration: str | PathLike[str] | None = None,
        **keywords: Any,
    ) -> None:
        """`system` is Anthropic's name for a system message, and `instructions` is OpenAI's."""
        if not isinstance(timeout, int | float | None):
            raise TypeError("`timeout` is a number of seconds.")
        if isinstance(kind, dict) and keywords.get("response_format"):
            raise TypeError("`response_format` would replace the schema. Give one of them.")
        self._format = format_of(kind)
        own = {"model": default_model, "response_format": self._format.response_format}
        self._fields = own | chat_fields(keywords)
        self._opening = [{"role": "system", "content": each} for each in (system, instructions) if each]
        self._timeout = timeout
        self._allows_closed_early = allow_closed_early
        self.calibrated = None
        if calibration:
            keywords = {"model": default_model} | keywords
            self.calibrated = CalibratedQuestion(calibration, self.schema, system or instructions, keywords)

    @property
    def schema(self) -> Any:
        wanted = self._format.response_format
        return wanted.get("schema") or wanted["json_schema"]

    def body(self, messages: Messages) -> Json:
        if messages is None or messages != messages or (isinstance(messages, str) and not messages.strip()):
            # A model would make up an answer to an empty input. pandas has NaN for a missing text.
            raise GramserveError(400, "The input is empty.", "empty_input", "messages")
        chat: Any = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        # Any other input is left for the server to refuse, so that in `map` it fails alone.
        is_a_chat = isinstance(chat, list | tuple) and chat
        return self._fields | {"messages": [*self._opening, *chat] if is_a_chat else chat}

    def value(self, text: str, status: str) -> Any:
        if status != "satisfied" and not self._allows_closed_early:
            raise ClosedEarlyError(status, text)
        return self._format.read(text)

    def deadline(self) -> float | None:
        """The deadline, on the loop's clock, of a request that starts now."""
        return None if self._timeout is None else asyncio.get_running_loop().time() + self._timeout

    @asynccontextmanager
    async def until(self, deadline: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(deadline) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise GramserveError(408, f"No whole answer came in {self._timeout} s.", "timeout") from None
