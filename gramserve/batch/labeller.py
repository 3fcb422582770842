"""Requests one row's answer: from the chat route, or from /v1/extract if its document is long."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from grammar_cache.request_errors import GramserveError
from gramserve.batch.answers import Answer, as_text
from gramserve.batch.inputs.rows import DocumentFile
from gramserve.batch.prompt import Prompt
from gramserve.batch.shapes import Shape, shape_of
from gramserve.transport.documents import PAGED
from gramserve.transport.servers import Json, Server

LONGEST_TEXT = 24_000
LONGEST_TABLE = 2000
"""Limits in characters, above which a text is read in windows.

The second is for a schema with a list of objects, since a model starts to miss such items much sooner.
"""


@dataclass(frozen=True)
class Labeller:
    schema: Any
    prompt: Prompt
    temperature: float = 0.0

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.schema)

    @property
    def identity(self) -> Json:
        """The settings that decide a row's answer, besides the model. Error messages show the keys."""
        return {
            "schema": self.schema,
            "prompt": self.prompt.template,
            "--system": self.prompt.system,
            "--examples": self.prompt.examples or None,
            "--temperature": self.temperature,
        }

    async def ask(
        self, server: Server, values: Mapping[str, Any], options: Json, with_fields: bool
    ) -> Answer:
        """`options` are request fields that both routes take, such as `model` and `max_tokens`."""
        options, budget = options | {"temperature": self.temperature}, options.get("max_tokens")
        if not self._needs_windows(values[self.prompt.document_column(values)]):
            body = options | {"json_schema": self.schema, "on_max_tokens": "close", "fields": with_fields}
            try:
                reply = await server.call(
                    "chat", body | await asyncio.to_thread(self.prompt.chat_fields, values)
                )
                [choice] = reply["choices"]
                text = choice["message"]["content"]
                return Answer(choice["constraint_status"], text, None, choice.get("fields"), budget)
            except GramserveError as error:
                if error.code != "context_length_exceeded":
                    raise
        body = (
            options | {"schema": self.schema} | await asyncio.to_thread(self.prompt.extraction_fields, values)
        )
        reply = await server.call("extract", body)
        text = json.dumps(reply["value"], ensure_ascii=False)
        return Answer(reply["status"], text, None, reply["fields"], budget)

    def _needs_windows(self, document: Any) -> bool:
        if isinstance(document, DocumentFile):
            return document.path.suffix.lower() in PAGED
        return len(as_text(document)) > (LONGEST_TABLE if self.shape.has_table else LONGEST_TEXT)
