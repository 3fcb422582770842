"""A typed client: messages and a type or a schema go in, and a value of it comes out."""

import asyncio
import json
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from itertools import starmap
from os import PathLike
from typing import Annotated, Any, Generic, Literal, overload

from pydantic import Field, ValidationError
from pydantic_core import from_json, to_jsonable_python
from tqdm.auto import tqdm
from typing_extensions import TypeVar

from grammar_cache.request_errors import GramserveError
from gramserve.client.question import Messages, Question
from gramserve.errors import ClosedEarlyError
from gramserve.transport.concurrency import completed_batches, iterate_blocking, wait_for, wait_for_each
from gramserve.transport.documents import Document, part_of
from gramserve.transport.servers import HttpServer, Json, RayServer

_CONCURRENCY = 32

Answer = TypeVar("Answer", default=Any)

Kind = type[Answer] | Json
"""A pydantic model, another type such as `list[Model]`, or a JSON Schema."""

Quote = Annotated[str, Field(json_schema_extra={"x-quote": True})]
"""A string that is copied, character for character, from the user's or a tool's messages."""


@dataclass(frozen=True)
class Assessed(Generic[Answer]):
    value: Answer
    fields: dict[str, Json]
    """The reply's `fields` entries, by JSON pointer."""


@dataclass(frozen=True)
class Extracted(Assessed[Answer]):
    incomplete_pages: list[Json]
    """The pages from which values may be missing. Empty unless `allow_closed_early` is set."""


@dataclass(frozen=True)
class Partial(Generic[Answer]):
    data: Any
    """The answer so far, as plain JSON values. Its last string may be unfinished, but no number is."""
    value: Answer | None = None
    """Only a stream's last item has `value` and `fields`."""
    fields: dict[str, Json] = field(default_factory=dict)


class Client:
    """A typed client. Its methods take `system`, `instructions`, `timeout` and a chat request's fields.

    The temperature is 0 by default. With `fields=True` or a `calibration`, answers are `Assessed`.
    """

    def __init__(
        self,
        model: str | None = None,
        app_name: str = "gramserve",
        patience_s: float = 600,
        *,
        url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        """Without `url`, calls the Serve application `app_name` in this job's Ray cluster.

        A request is retried for up to `patience_s` seconds.
        """
        if model and model.startswith(("http://", "https://")):
            raise ValueError(f"The first argument names a model. Write Client(url={model!r}).")
        self._server = HttpServer(url, api_key, patience_s) if url else RayServer(app_name, patience_s)
        self._model = model

    @overload
    def parse(
        self, messages: Messages, kind: Kind[Answer], *, fields: Literal[True], **more: Any
    ) -> Assessed[Answer]: ...
    @overload
    def parse(
        self, messages: Messages, kind: Kind[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> Answer: ...
    def parse(self, messages: Messages, kind: Kind[Answer], **fields: Any) -> Any:
        return wait_for(self.parse_async(messages, kind, **fields))

    @overload
    def map(
        self, inputs: Iterable[Messages], kind: Kind[Answer], *, fields: Literal[True], **more: Any
    ) -> list[Assessed[Answer] | Exception]: ...
    @overload
    def map(
        self, inputs: Iterable[Messages], kind: Kind[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> list[Answer | Exception]: ...
    def map(self, inputs: Iterable[Messages], kind: Kind[Answer], **fields: Any) -> list[Any]:
        return _in_order(dict(self.as_completed(inputs, kind, **fields)))

    @overload
    def as_completed(
        self, inputs: Iterable[Messages], kind: Kind[Answer], *, fields: Literal[True], **more: Any
    ) -> Generator[tuple[int, Assessed[Answer] | Exception], None, None]: ...
    @overload
    def as_completed(
        self, inputs: Iterable[Messages], kind: Kind[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> Generator[tuple[int, Answer | Exception], None, None]: ...
    def as_completed(
        self,
        inputs: Iterable[Messages],
        kind: Kind[Answer],
        *,
        concurrency: int = _CONCURRENCY,
        progress: bool = True,
        **fields: Any,
    ) -> Generator[tuple[int, Any], None, None]:
        rows = wait_for_each(self._answers(inputs, kind, fields), concurrency)
        with _bar(inputs, progress) as bar, closing(rows):
            for row in rows:
                bar.update()
                yield row

    def stream(
        self, messages: Messages, kind: Kind[Answer], **fields: Any
    ) -> Generator[Partial[Answer], None, None]:
        return iterate_blocking(self.stream_async(messages, kind, **fields))

    def extract(
        self, documents: Document | Sequence[Document], kind: Kind[Answer], **more: Any
    ) -> Extracted[Answer]:
        return wait_for(self.extract_async(documents, kind, **more))

    async def extract_async(
        self,
        documents: Document | Sequence[Document],
        kind: Kind[Answer],
        *,
        timeout: float | None = None,
        allow_closed_early: bool = False,
        **fields: Any,
    ) -> Extracted[Answer]:
        """Fills `kind` from PDFs, scans or texts of any length. `fields` are those of /v1/extract."""
        if "calibration" in fields:
            raise TypeError("`extract` takes no `calibration`. Give it to `parse`, with the document's Path.")
        question = Question(self._model, kind, timeout=timeout, allow_closed_early=allow_closed_early)
        listed = [documents] if isinstance(documents, str | bytes | PathLike) else documents
        parts = await asyncio.to_thread(lambda: list(map(part_of, listed)))
        body = {"model": self._model, "documents": parts, "schema": question.schema} | to_jsonable_python(
            fields
        )
        async with question.until(question.deadline()):
            reply = await self._server.call("extract", body)
        value = question.value(json.dumps(reply["value"]), reply["status"])
        by_pointer = {each["pointer"]: each for each in reply["fields"]}
        return Extracted(value, by_pointer, reply["incomplete_pages"])

    @overload
    async def parse_async(
        self, messages: Messages, kind: Kind[Answer], *, fields: Literal[True], **more: Any
    ) -> Assessed[Answer]: ...
    @overload
    async def parse_async(
        self, messages: Messages, kind: Kind[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> Answer: ...
    async def parse_async(
        self, messages: Messages, kind: Kind[Answer], *, allow_closed_early: bool = False, **fields: Any
    ) -> Any:
        """Raises `GramserveError`, `ClosedEarlyError`, or the `ValidationError` of `kind`'s own checks."""
        question = Question(self._model, kind, allow_closed_early=allow_closed_early, **fields)
        return await self._answer(question, messages)

    @overload
    async def map_async(
        self, inputs: Iterable[Messages], kind: Kind[Answer], *, fields: Literal[True], **more: Any
    ) -> list[Assessed[Answer] | Exception]: ...
    @overload
    async def map_async(
        self, inputs: Iterable[Messages], kind: Kind[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> list[Answer | Exception]: ...
    async def map_async(
        self,
        inputs: Iterable[Messages],
        kind: Kind[Answer],
        *,
        concurrency: int = _CONCURRENCY,
        progress: bool = True,
        **fields: Any,
    ) -> list[Any]:
        """Returns answers in the order of `inputs`. An input that fails has its error in their place."""
        rows = self.as_completed_async(inputs, kind, concurrency=concurrency, progress=progress, **fields)
        return _in_order({index: result async for index, result in rows})

    async def as_completed_async(
        self,
        inputs: Iterable[Messages],
        kind: Kind[Answer],
        *,
        concurrency: int = _CONCURRENCY,
        progress: bool = True,
        **fields: Any,
    ) -> AsyncGenerator[tuple[int, Any], None]:
        """Yields each input's index with its answer or error, as soon as the input finishes."""
        with _bar(inputs, progress) as bar:
            async with aclosing(
                completed_batches(self._answers(inputs, kind, fields), concurrency)
            ) as batches:
                async for batch in batches:
                    bar.update(len(batch))
                    for row in batch:
                        yield row

    async def stream_async(
        self, messages: Messages, kind: Kind[Answer], **fields: Any
    ) -> AsyncGenerator[Partial[Answer], None]:
        """Yields the answer as it grows. If the ingress is lost, the answer restarts from nothing."""
        question = Question(self._model, kind, **fields)
        if question.calibrated:
            raise TypeError("`stream` takes no `calibration`, which is for whole answers. Call `parse`.")
        deadline = question.deadline()
        async with aclosing(self._partials(question, messages)) as partials:
            while True:
                # A timeout around the `yield` would cancel the caller's own code.
                async with question.until(deadline):
                    partial = await anext(partials, None)
                if partial is None:
                    return
                yield partial

    async def _answer(self, question: Question, messages: Messages) -> Any:
        async with question.until(question.deadline()):
            if question.calibrated:
                status, text, _, fields, _ = await question.calibrated.answer(self._server, messages)
                return _read(str(text), {"constraint_status": status, "fields": fields}, question)
            [choice] = (await self._server.call("chat", question.body(messages)))["choices"]
        answer = _read(choice["message"]["content"], choice, question)
        return answer if "fields" in choice else answer.value

    async def _partials(self, question: Question, messages: Messages) -> AsyncGenerator[Partial[Any], None]:
        async for attempt in self._server.attempts():
            with attempt:
                text, shown = "", None
                async with aclosing(self._server.chat_stream(question.body(messages))) as chunks:
                    async for chunk in chunks:
                        for choice in chunk["choices"]:
                            text += choice["delta"].get("content") or ""
                            if choice["finish_reason"]:
                                answer = _read(text, choice, question)
                                last = Partial(from_json(text), answer.value, answer.fields)
                            elif (data := _parse_partial(text)) != shown:
                                yield Partial(shown := data)
        yield last

    def _answers(
        self, inputs: Iterable[Messages], kind: Kind[Answer], fields: Json
    ) -> Iterator[Coroutine[Any, Any, tuple[int, Any]]]:
        question = Question(self._model, kind, **fields)

        async def answer(index: int, messages: Messages) -> tuple[int, Any]:
            try:
                return index, await self._answer(question, messages)
            except (GramserveError, ClosedEarlyError, ValidationError) as error:
                return index, error

        return starmap(answer, enumerate(inputs))


def _bar(inputs: Iterable[Messages], is_shown: bool) -> "tqdm[Any]":
    return tqdm(total=len(inputs) if isinstance(inputs, Sized) else None, disable=not is_shown)


def _in_order(results: dict[int, Any]) -> list[Any]:
    return [results[index] for index in range(len(results))]


def _read(text: str, choice: Json, question: Question) -> Assessed[Any]:
    value = question.value(text, choice["constraint_status"])
    return Assessed(value, {each["pointer"]: each for each in choice.get("fields", ())})


def _parse_partial(text: str) -> Any:
    """Parses unfinished JSON. Trailing digits are held back, since 12 may become 125."""
    try:
        return from_json(text.rstrip("0123456789.+-"), allow_partial="trailing-strings")
    except ValueError:  # no value has begun
        return None
