"""Turns a client call's type and keywords into a chat request for each input, and parses the answers."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from difflib import get_close_matches
from os import PathLike
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from grammar_cache.request_errors import GramserveError
from gramserve.client.calibrated import CalibratedQuestion
from gramserve.errors import ClosedEarlyError
from gramserve.transport.servers import Json

Messages = str | list[dict[str, Any]] | Mapping[str, Any] | PathLike[str]
"""Chat messages, or one user message. With a calibration: a row's columns, or its only text or file."""


PASSED_ON = frozenset(
    """
    model max_tokens max_completion_tokens max_output_tokens min_tokens on_max_tokens on_repetition stop
    stop_token_ids truncate_prompt_tokens seed temperature top_p top_k min_p presence_penalty
    frequency_penalty repetition_penalty logit_bias fields source_spans priority cache_salt prompt_cache_key
    prompt_cache_options user user_id safety_identifier metadata reasoning reasoning_effort
    thinking_token_budget chat_template_kwargs add_generation_prompt continue_final_message schema_in_prompt
    response_format text structured_outputs json_schema guided_json guided_regex guided_choice guided_grammar
    regex grammar ebnf tools tool_choice parallel_tool_calls
    """.split()  # noqa: SIM905
)

_ONLY_THE_VALUE = "The client returns only the answer's value"
REFUSED = {
    "messages": "The messages are the first argument",
    "n": "The client returns one answer. For more, give `map` the input several times",
    "stream": "The method decides that: call `stream` or `parse`",
    "stream_options": _ONLY_THE_VALUE,
    "logprobs": f"{_ONLY_THE_VALUE}. For its confidence, pass `fields=True`",
    "top_logprobs": _ONLY_THE_VALUE,
    "token_trace": _ONLY_THE_VALUE,
}

_SAMPLING = ("top_p", "top_k", "min_p")


def chat_fields(keywords: Json) -> Json:
    """The chat request's fields, with the client's defaults.

    A keyword that would have no effect raises `TypeError`, since the server ignores unknown fields.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        if name in REFUSED:
            asks_for_nothing = value == 1 if name == "n" else not value
            if not asks_for_nothing:
                raise TypeError(f"`{name}` is not supported. {REFUSED[name]}.")
        elif name not in PASSED_ON:
            hint = "".join(f" Did you mean `{each}`?" for each in get_close_matches(name, PASSED_ON, 1, 0.8))
            raise TypeError(f"`{name}` is neither the client's keyword nor a field of a chat request.{hint}")
    if given.get("tools") and given.get("tool_choice") != "none":
        raise TypeError('The client returns no tool calls, so `tools` needs `tool_choice="none"`.')
    # Sampling fields do nothing at temperature 0, so with any of them the model's default applies.
    greedy = {} if any(name in given for name in _SAMPLING) else {"temperature": 0}
    return {"on_max_tokens": "close"} | greedy | {name: given[name] for name in given if name in PASSED_ON}


class Format(NamedTuple):
    response_format: Json
    read: Callable[[str], Any]
    """Parses the answer's text."""


def format_of(kind: Any) -> Format:
    """`kind` is any type that pydantic knows, or a JSON Schema."""
    if isinstance(kind, dict):
        # This form accepts a bare schema, or one wrapped in OpenAI's `{name, schema}`.
        return Format({"type": "json_schema", "json_schema": kind}, json.loads)
    # Pydantic would take a string for the name of a type.
    if isinstance(kind, str | list | BaseModel):
        raise TypeError("The kind of answer is a type, such as Model or list[Model], or a schema in a dict.")
    if isinstance(kind, type) and issubclass(kind, BaseModel):  # it may override these two methods
        return Format({"type": "json_schema", "schema": kind.model_json_schema()}, kind.model_validate_json)
    adapter = TypeAdapter(kind)
    return Format({"type": "json_schema", "schema": adapter.json_schema()}, adapter.validate_json)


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
        defaults = {"model": default_model, "response_format": self._format.response_format}
        self._fields = defaults | chat_fields(keywords)
        self._system_messages = [
            {"role": "system", "content": each} for each in (system, instructions) if each
        ]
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
        return self._fields | {"messages": [*self._system_messages, *chat] if is_a_chat else chat}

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
