"""One extraction, from its documents to its reply."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from deployments.documents.pages import Document
from deployments.extraction.extracted import Extracted
from deployments.extraction.merging import merged
from deployments.extraction.outline import Outline
from deployments.extraction.rows import doubtful_lines
from deployments.extraction.runoff import runoff_window
from deployments.extraction.window_requests import WindowRequest, WindowRequests
from deployments.extraction.windows import Window, windows_of
from deployments.wire.body import Json
from deployments.wire.extraction import ExtractionRequest
from grammar_cache.request_errors import GramserveError, bad_request

TABLE_WINDOW = 1000
PROSE_WINDOW = 12_000
"""Window sizes in characters. Table windows are small, since a model skips more rows the more it sees."""
MAX_SPLITS = 2
"""How often a window whose answer was cut is halved and read again."""
_TOO_LARGE = ("context_length_exceeded", "budget_too_small")


class Model(Protocol):
    async def answer(self, request: WindowRequest, group_id: str) -> Json: ...

    async def max_in_flight(self) -> int:
        """How many windows this extraction may have in flight now."""


class _Reading(NamedTuple):
    window: Window
    found: Extracted
    status: str


class Extraction:
    def __init__(
        self, request: ExtractionRequest, schema: object, documents: Sequence[Document], model: Model
    ) -> None:
        """Blocks for a time that grows with the documents, as `reply` does. Call both in a thread."""
        self._outline = Outline(schema)
        self._requests = WindowRequests(request, self._outline)
        self._model = model
        size = request.window or (TABLE_WINDOW if self._outline.has_table else PROSE_WINDOW)
        self.windows = list(windows_of(documents, size))
        self._runoff_size = request.window or PROSE_WINDOW
        self._runoff: list[Extracted] = []
        if not self.windows:
            raise bad_request("The documents are blank.", "documents", "invalid_document")
        self._readings: dict[int, list[_Reading]] = {}
        self._usage = Counter[str]()

    async def read(self) -> AsyncGenerator[int, None]:
        """Reads all windows, and yields how many are done. Closing the generator cancels those in flight."""
        waiting, running = enumerate(self.windows), dict[asyncio.Task[list[_Reading]], int]()
        try:
            while len(self._readings) < len(self.windows):
                for index, window in islice(
                    waiting, max(await self._model.max_in_flight() - len(running), 0)
                ):
                    running[asyncio.create_task(self._read(window, MAX_SPLITS))] = index
                done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    self._readings[running.pop(task)] = task.result()
                if len(self._readings) == len(self.windows) > 1:
                    await self._hold_runoff()
                yield len(self._readings)
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    def reply(self) -> Json:
        readings = self._in_order()
        value, fields, *_ = merged(self._outline.root, [*(each.found for each in readings), *self._runoff])
        cut = [each for each in readings if each.status != "satisfied"]
        pages = dict.fromkeys(line.page for each in cut for line in each.window.lines)
        usage = {name: self._usage[name] for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
        return {
            "value": value,
            "status": max((each.status for each in cut), key="substituted".__eq__, default="satisfied"),
            "incomplete_pages": [{"document": each.document_index, "page": each.number} for each in pages],
            "fields": fields,
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": self._usage["cached_tokens"]}},
        }

    def _in_order(self) -> list[_Reading]:
        return [each for index in range(len(self.windows)) for each in self._readings[index]]

    async def _hold_runoff(self) -> None:
        found = [each.found for each in self._in_order()]
        window = await asyncio.to_thread(
            runoff_window, self._outline.root, found, self.windows, self._runoff_size
        )
        try:
            self._runoff = [(await self._ask(window)).found._replace(round="runoff")] if window else []
        except GramserveError as error:  # without a runoff, the windows' own support decides
            if error.code not in _TOO_LARGE:
                raise

    async def _read(self, window: Window, splits_left: int) -> list[_Reading]:
        try:
            reading = await self._ask(window)
            if reading.status == "satisfied" or not splits_left or not window.lines[1:]:
                return [reading, *await self._read_again(reading)]
            splits_left -= 1
        except GramserveError as error:
            if error.code not in _TOO_LARGE or not window.lines[1:]:
                raise
        return [each for half in window.halves() for each in await self._read(half, splits_left)]

    async def _read_again(self, reading: _Reading) -> list[_Reading]:
        """Re-reads doubtful table rows one by one: a model that skipped or garbled a row does better on it
        alone.
        """
        lines = doubtful_lines(reading.window, self._outline.root, reading.found)
        again = [await self._ask(Window([line])) for line in lines]
        return [each._replace(found=each.found._replace(round="row")) for each in again]

    async def _ask(self, window: Window) -> _Reading:
        reply = await self._model.answer(self._requests.about(window), self._requests.group_id)
        [choice], usage = reply["choices"], dict(reply["usage"])
        self._usage.update(usage.pop("prompt_tokens_details"))
        self._usage.update({name: count for name, count in usage.items() if isinstance(count, int)})
        fields = choice["fields"]
        if window.scan:  # a scan has no text, so a source can name only the page
            page = window.lines[0].page
            source = {"document": page.document_index, "page": page.number}
            fields = [each if "absent" in each else each | {"source": source} for each in fields]
        found = Extracted(
            json.loads(choice["message"]["content"]),
            fields,
            table_rows=[line for line in window.lines if line.is_row],
        )
        key = self._outline.key
        return _Reading(window, found.at(key) if key else found, choice["constraint_status"])
