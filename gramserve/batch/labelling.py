"""The task of labelling rows under a schema."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from grammar_cache.request_errors import GramserveError
from gramserve.batch.answers import Answer, as_text
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.folders import FILE
from gramserve.batch.inputs.rows import Row
from gramserve.batch.inputs.source import Source
from gramserve.batch.labeller import Labeller
from gramserve.batch.outputs.formats import format_for, is_flat
from gramserve.batch.outputs.table import Table
from gramserve.batch.snapshot import Entry
from gramserve.batch.tasks import Results, Task, raise_if_job_error
from gramserve.calibration import Calibration
from gramserve.transport.servers import Json, Server

Validator = Callable[[str], str | None]
"""Takes an answer's JSON, and returns the error that the user's pydantic model finds in it, if any."""


@dataclass(frozen=True, kw_only=True)
class LabellingOptions:
    id_column: str | None = None
    limit: int | None = None
    only_rows: Container[int] | None = None
    """The `Row.number` of each row to label."""
    max_tokens: int | None = None
    shows_fields: bool = False
    needs_fields: bool = False
    """Whether to request `fields` even if the output does not show them."""
    explode: str | None = None
    calibration: Calibration | None = None
    validator: Validator | None = None


class Labelling(Task):
    def __init__(self, source: Source, output: Path, labeller: Labeller, options: LabellingOptions) -> None:
        self.labeller, self._options = labeller, options
        if options.calibration:
            options.calibration.check(labeller.identity)
        columns, has_cells = labeller.prompt.columns, is_flat(output)
        id_column = options.id_column or (FILE if source.has_a_file_for_each_row else None)
        rows = source.rows([*columns, *filter(None, [id_column])], has_cells)
        rows = (row for row in rows if options.only_rows is None or row.number in options.only_rows)
        rows = rows if has_cells else (row._replace(cells={}) for row in rows)
        super().__init__(source, rows, columns, id_column, options.limit)
        # A row is refused if this column is blank: a date or a file name is nothing to answer from.
        self._text_column = labeller.prompt.text_column or max(columns, key=self.snapshot.longest.__getitem__)
        shows_fields = options.shows_fields or bool(options.calibration and not has_cells)
        self._needs_fields = shows_fields or options.needs_fields or bool(options.calibration)
        self._asks_for_fields = self._needs_fields or has_cells
        input_columns = [name for name in self.snapshot.columns if not name == id_column == "id"]
        table = Table(labeller.shape, input_columns, options.explode, bool(options.calibration), shows_fields)
        self._format = format_for(output, table, self.snapshot.count)

    @property
    def identity(self) -> Json:
        return self.labeller.identity

    async def check(self, server: Server, model: str | None) -> list[Json]:
        samples = [each.answer for each in self.labeller.prompt.examples]
        body = {"model": model, "json_schema": self.labeller.schema, "samples": samples}
        verdict = await server.call("check", body)
        if (least := verdict["min_budget"]) > (self._options.max_tokens or least):
            raise BatchError(f"A valid answer needs --max-tokens of at least {least}.")
        for sample, is_valid in zip(samples, verdict["samples"], strict=True):
            if not is_valid:
                raise BatchError(f"An example's answer does not fit the schema: {sample:.300}")
        return list(verdict["notes"])

    def check_model(self, model: Json) -> None:
        if self._options.calibration:
            self._options.calibration.check(model)

    def refusal(self, row: Row) -> str | None:
        """Refuses a blank row, for which the model would make an answer up."""
        is_blank = not as_text(row.values.get(self._text_column)).strip()
        return row.problem or (f"The row has nothing in {self._text_column!r}." if is_blank else None)

    def is_reusable(self, answer: Answer) -> bool:
        if answer.fields is None and self._needs_fields:
            return False
        if answer.outcome == "cut" and answer.max_tokens != self._options.max_tokens:
            return False
        return self._validated(answer).outcome != "failed"

    async def answer(self, server: Server, model: str | None, row: Row) -> Answer:
        options = {"model": model, "max_tokens": self._options.max_tokens}
        try:
            return self._validated(
                await self.labeller.ask(server, row.values, options, self._asks_for_fields)
            )
        except GramserveError as error:
            raise_if_job_error(error, model)
            return Answer.failure(error.message)

    def write(self, file: BinaryIO, results: Results) -> None:
        self._format.write(file, lambda: ((entry, self._calibrated(answer)) for entry, answer in results()))

    def lines(self, entry: Entry, answer: Answer) -> bytes:
        return self._format.lines(entry, self._calibrated(answer))

    def _validated(self, answer: Answer) -> Answer:
        validator = self._options.validator
        return (
            Answer.failure(error)
            if answer.text and validator and (error := validator(answer.text))
            else answer
        )

    def _calibrated(self, answer: Answer) -> Answer:
        return calibration.applied_to(answer) if (calibration := self._options.calibration) else answer
