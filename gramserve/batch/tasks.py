"""The two kinds of job: labelling rows under a schema, and a file of requests in OpenAI's batch format."""

import asyncio
import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gramserve.batch.errors import BatchError
from gramserve.batch.inputs import FILE, TEXT, Row, Source
from gramserve.batch.journal import Line
from gramserve.batch.outputs import Csv, JsonLines, Labelled, json_line
from gramserve.batch.template import Template
from gramserve.documents import PAGED
from gramserve.errors import GramserveError
from gramserve.servers import ROUTES, Json, Server, is_passing

LONGEST_TEXT = 24_000
LONGEST_TABLE = 2000
"""In characters. A longer text is read in windows. A model misses a table's rows much sooner."""

_METHODS = {
    ROUTES[method]: method for method in ("chat", "complete", "respond", "message", "decide", "extract")
}
_FAULTS_OF_THE_JOB = {"body_timeout", "invalid_api_key", "unknown_route", "unreachable"}


class Task(ABC):
    header = b""

    def __init__(self, source: Path, encoding: str, output: Path) -> None:
        self._source = Source(source, encoding)
        if output.resolve().is_relative_to(source.resolve()):
            raise BatchError("--output must lie outside the input.")

    def count(self) -> int:
        """Reads every row, so that a file which is broken at its end stops the job before it begins."""
        if not (count := sum(1 for _ in self.rows())):
            raise BatchError(f"{self._source.path.name} has no rows.")
        return count

    def identity(self) -> Json:
        return {"input": self._source.digest(), "encoding": self._source.encoding}

    @abstractmethod
    def rows(self) -> Iterator[Row]: ...

    @abstractmethod
    async def check(self, server: Server, model: str | None) -> list[Json]:
        """Raises what would fail every row. Returns the notes on the job's schema."""

    @abstractmethod
    async def answer(self, server: Server, model: str | None, number: int, row: Row) -> Line: ...


def _raise_unless_the_rows(error: GramserveError, jobs_model: str | None) -> None:
    """A row that failed for another cause is left unwritten, so that the next run asks again."""
    is_the_jobs = error.code in _FAULTS_OF_THE_JOB or (jobs_model and error.code == "model_not_found")
    if is_the_jobs or (is_passing(error) and error.code != "out_of_memory"):
        raise error


class Labelling(Task):
    def __init__(
        self,
        source: Path,
        encoding: str,
        output: Path,
        schema: Any,
        prompt: str,
        id_column: str | None,
        options: Json,
    ) -> None:
        super().__init__(source, encoding, output)
        of_files = self._source.has_a_file_for_each_row
        self._schema = schema
        self._template = Template(prompt, self._source.has_column, TEXT if of_files else None)
        self._id_column = id_column or (FILE if of_files else None)
        self._options = {"temperature": 0.0} | options
        self._longest_text = LONGEST_TABLE if _has_table(schema) else LONGEST_TEXT
        self._format: JsonLines | Csv
        match output.suffix.lower():
            case ".jsonl" | ".ndjson":
                self._format = JsonLines("fields" in options)
            case ".csv":
                self._format = Csv("fields" in options, _properties(schema))
            case _:
                raise BatchError(
                    "--output must be a .jsonl or a .csv file, since rows are added as they finish."
                )
        self.header = self._format.header

    def identity(self) -> Json:
        own = {"schema": self._schema, "prompt": self._template.text, "id column": self._id_column}
        return (
            super().identity()
            | own
            | {f"--{key.replace('_', '-')}": value for key, value in self._options.items()}
        )

    def rows(self) -> Iterator[Row]:
        return self._source.rows([*self._template.columns, *filter(None, [self._id_column])])

    async def check(self, server: Server, model: str | None) -> list[Json]:
        verdict = await server.call("check", {"model": model, "json_schema": self._schema})
        least = verdict["min_budget"]
        if least > self._options.get("max_tokens", least):
            raise BatchError(f"A valid answer needs --max-tokens of at least {least}.")
        return list(verdict["notes"])

    async def answer(self, server: Server, model: str | None, number: int, row: Row) -> Line:
        name = row.values.get(self._id_column) if self._id_column else number
        labelled = Labelled(name, "error", error=row.problem or self._template.lack_in(row.values))
        if not labelled.error:
            try:
                status, answer, fields = await self._asked(server, model, row.values)
                labelled = Labelled(
                    name, status, answer, fields=fields if "fields" in self._options else None
                )
            except GramserveError as error:
                _raise_unless_the_rows(error, model)
                labelled = labelled._replace(error=error.message)
        return Line(number, self._format.line(labelled), labelled.answer is None)

    async def _asked(self, server: Server, model: str | None, values: Json) -> tuple[str, str, Any]:
        """The status, the answer and its fields."""
        if not self._needs_windows(values[self._template.document_column(values)]):
            body = {"model": model, "json_schema": self._schema, "on_max_tokens": "close"} | self._options
            try:
                reply = await server.call(
                    "chat", body | await asyncio.to_thread(self._template.chat_fields, values)
                )
                [choice] = reply["choices"]
                return choice["constraint_status"], choice["message"]["content"], choice.get("fields")
            except GramserveError as error:
                if error.code != "context_length_exceeded":
                    raise
        body = {"model": model, "schema": self._schema} | self._options | {"fields": None}
        reply = await server.call(
            "extract", body | await asyncio.to_thread(self._template.extraction_fields, values)
        )
        return reply["status"], json.dumps(reply["value"], ensure_ascii=False), reply["fields"]

    def _needs_windows(self, document: Any) -> bool:
        return (
            document.suffix.lower() in PAGED
            if isinstance(document, Path)
            else len(str(document)) > self._longest_text
        )


def _has_table(schema: Any) -> bool:
    match schema:
        case {"items": {"properties": _} | {"$ref": _}}:
            return True
        case dict() | list():
            return any(map(_has_table, schema.values() if isinstance(schema, dict) else schema))
    return False


def _properties(schema: Any) -> list[str]:
    match schema:
        case {"schema": wrapped}:
            return _properties(wrapped)
        case {"properties": dict(properties)}:
            return list(properties)
    return []


class OpenAIBatch(Task):
    def __init__(self, source: Path, encoding: str, output: Path) -> None:
        super().__init__(source, encoding, output)
        if source.is_dir() or source.suffix.lower() != ".jsonl" or output.suffix.lower() != ".jsonl":
            raise BatchError(
                "Give --schema and --prompt, or else an OpenAI batch file and an output, both .jsonl."
            )

    def rows(self) -> Iterator[Row]:
        for number, request in self._source.objects():
            if not (request.keys() >= {"custom_id", "url"} and isinstance(request.get("body"), dict)):
                raise BatchError(
                    f"Line {number} lacks the `custom_id`, `url` or `body` of an OpenAI batch. "
                    "To label rows, give --schema and --prompt."
                )
            yield Row(request)

    async def check(self, server: Server, model: str | None) -> list[Json]:
        served = [card["id"] for card in (await server.call("models"))["data"]]
        asked = model or next(self.rows()).values["body"].get("model")
        if asked and asked not in served:
            raise BatchError(
                f"The server has no model {asked!r}. Give one of its own as --model: {', '.join(served)}."
            )
        return []

    async def answer(self, server: Server, model: str | None, number: int, row: Row) -> Line:
        request, failure = row.values, None
        try:
            if (method := _METHODS.get(str(request["url"]))) is None:
                raise GramserveError(
                    400, f"`url` must be one of {', '.join(_METHODS)}.", "invalid_url", "url"
                )
            body = request["body"] | {"stream": False} | ({"model": model} if model else {})
            status, reply = 200, await server.call(method, body)
        except GramserveError as error:
            _raise_unless_the_rows(error, model)
            status, reply, failure = error.status, error.body, {"code": error.code, "message": error.message}
        name = f"batch_req_{uuid.uuid4().hex}"
        response = {"status_code": status, "request_id": reply.get("id", name), "body": reply}
        line = {"id": name, "custom_id": request["custom_id"], "response": response, "error": failure}
        return Line(number, json_line(line), failure is not None)
