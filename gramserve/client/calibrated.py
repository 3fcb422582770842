"""Requests answers under a calibration, with exactly the prompt and settings that `gramserve eval` used."""

import asyncio
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from grammar_cache.request_errors import GramserveError
from gramserve.batch.answers import Answer, as_text
from gramserve.batch.inputs.rows import DocumentFile
from gramserve.calibration import Calibration
from gramserve.errors import CalibrationError
from gramserve.transport.servers import Json, Server

_ALLOWED_KEYWORDS = {"model", "max_tokens", "priority", "user", "cache_salt"}


class CalibratedQuestion:
    def __init__(self, path: str | PathLike[str], schema: Any, system: Any, keywords: Json) -> None:
        """The calibration's system message, examples and temperature are the defaults."""
        self._calibration = Calibration.read(path)
        self._labeller = self._calibration.labeller
        settings = {"schema": schema} | ({"--system": system} if system else {})
        if keywords.get("temperature") is not None:
            settings["--temperature"] = float(keywords["temperature"])
        self._calibration.check(settings)
        for name in sorted(keywords.keys() - _ALLOWED_KEYWORDS - {"temperature", "fields"}):
            raise TypeError(f"`{name}` cannot be used with `calibration`, which was made without it.")
        self._options = {name: keywords[name] for name in keywords.keys() & _ALLOWED_KEYWORDS}
        self._is_checked, self._checking = False, asyncio.Lock()

    async def answer(self, server: Server, given: Any) -> Answer:
        values = await asyncio.to_thread(self._values, given)
        async with self._checking:
            if not self._is_checked:
                self._calibration.check(await server.model_identity(self._options.get("model")))
                self._is_checked = True
        return self._calibration.applied_to(await self._labeller.ask(server, values, self._options, True))

    def _values(self, given: Any) -> Json:
        """An input is a mapping of the prompt's columns, or the text or file of the prompt's only column."""
        prompt = self._labeller.prompt
        if (
            isinstance(given, str)
            and (opening := prompt.template.partition("{")[0]).strip()
            and given.startswith(opening)
        ):
            raise CalibrationError("Give each input without the prompt, which the calibration adds.")
        if isinstance(given, str | PathLike) and not prompt.columns[1:]:
            given = {prompt.columns[0]: given}
        if not isinstance(given, Mapping) or not given.keys() >= {*prompt.columns}:
            raise CalibrationError(
                f"The calibration was made for the prompt {prompt.template!r:.200}. "
                f"Give each input as a dict with {', '.join(map(repr, prompt.columns))}, not as messages."
            )
        values = {name: given[name] for name in prompt.columns}
        values |= {
            name: DocumentFile.at(Path(each)) for name, each in values.items() if isinstance(each, PathLike)
        }
        column = prompt.text_column or prompt.document_column(values)
        if not as_text(values[column]).strip():
            raise GramserveError(400, f"The input has nothing in {column!r}.", "empty_input", "messages")
        return values
