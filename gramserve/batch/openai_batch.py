"""The task of answering a file of requests in OpenAI's batch format."""

import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from grammar_cache.request_errors import GramserveError
from gramserve.batch.answers import Answer, as_json, encoded
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.rows import Row
from gramserve.batch.inputs.source import Source
from gramserve.batch.snapshot import Entry
from gramserve.batch.tasks import Results, Task, raise_if_job_error
from gramserve.transport.servers import ROUTES, Json, Server

_KEYS = ["custom_id", "url", "body"]
_METHODS = {
    ROUTES[method]: method for method in ("chat", "complete", "respond", "message", "decide", "extract")
}
_ENDINGS = ("constraint_status", "status", "finish_reason", "stop_reason")
_CUT = ("closed_early", "substituted", "truncated", "incomplete", "length", "max_tokens")


class OpenAIBatch(Task):
    def __init__(self, source: Source, output: Path, limit: int | None) -> None:
        if {source.path.suffix.lower(), output.suffix.lower()} != {".jsonl"} or source.path.is_dir():
            raise BatchError(
                "Give --schema and --prompt, or else an OpenAI batch file and an output, both .jsonl."
            )
        super().__init__(source, _requests(source), _KEYS, "custom_id", limit)

    @property
    def identity(self) -> Json:
        return {"schema": None}

    @property
    def first_model(self) -> str | None:
        model: str | None = next(iter(self.snapshot)).row.values["body"].get("model")
        return model

    def is_reusable(self, answer: Answer) -> bool:
        return answer.outcome != "failed"

    async def answer(self, server: Server, model: str | None, row: Row) -> Answer:
        request, failure = row.values, None
        try:
            if (method := _METHODS.get(str(request["url"]))) is None:
                message = f"`url` must be one of {', '.join(_METHODS)}."
                raise GramserveError(400, message, "invalid_url", "url")
            body = request["body"] | {"stream": False} | ({"model": model} if model else {})
            status, reply = 200, await server.call(method, body)
        except GramserveError as error:
            raise_if_job_error(error, model)
            status, reply, failure = error.status, error.body, {"code": error.code, "message": error.message}
        name = f"batch_req_{uuid.uuid4().hex}"
        response = {"status_code": status, "request_id": reply.get("id", name), "body": reply}
        return answer_of_line(
            {"id": name, "custom_id": request["custom_id"], "response": response, "error": failure}
        )

    def write(self, file: BinaryIO, results: Results) -> None:
        file.writelines(self.lines(*each) for each in results())

    def lines(self, entry: Entry, answer: Answer) -> bytes:
        return encoded(f"{answer.text}\n")


def answer_of_line(line: Json) -> Answer:
    """Reads a line of the batch's output. Each API has its own field and values for a cut answer."""
    if failure := line["error"]:
        return Answer("error", as_json(line), failure["message"])
    reply = line["response"]["body"]
    is_cut = any(each.get(key) in _CUT for each in (reply, *reply.get("choices", ())) for key in _ENDINGS)
    return Answer("truncated" if is_cut else "satisfied", as_json(line))


def _requests(source: Source) -> Iterator[Row]:
    for number, request in source.objects():
        if not (request.keys() >= {*_KEYS} and isinstance(request["body"], dict)):
            raise BatchError(
                f"Line {number} lacks the `custom_id`, `url` or `body` of an OpenAI batch. "
                "To label rows, give --schema and --prompt."
            )
        yield Row(number, number, request, {})
