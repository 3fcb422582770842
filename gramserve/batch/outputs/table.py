"""Lays answers out as the rows and columns of a flat table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gramserve.batch.answers import Answer, as_json
from gramserve.batch.columns import INPUT, plain
from gramserve.batch.outputs.parts import Part, list_at, parts_of
from gramserve.batch.shapes import EACH, Shape, Steps, name_of, nearest_ancestor
from gramserve.batch.snapshot import Entry
from gramserve.transport.servers import Json

REVIEW_THRESHOLD = 0.5
"""With no calibration, a field whose confidence is lower is named in `review`."""


def column_of(aspect: str, steps: Steps) -> str:
    """A column's name, such as `answer.total` or `confidence.items[].price`."""
    return name_of((aspect, *steps))


class TableRow(NamedTuple):
    cells: dict[str, Any]
    flagged: set[str]
    """The columns whose values need review."""


class Table:
    def __init__(
        self,
        shape: Shape,
        input_columns: list[str],
        explode: str | None,
        is_calibrated: bool,
        shows_fields: bool,
    ) -> None:
        self.shows_fields = shows_fields
        self.exploded = None if explode is None else list_at(explode, shape)
        shapes = dict(self._shapes(shape, ()))
        self._fields = [steps for steps, each in shapes.items() if each.kind != "object"]
        self._values = [steps for steps in shapes if not self._holds_the_exploded_list(steps)]
        scores = ["confidence", "probability"] if is_calibrated else ["confidence"]
        leading, output_columns = ["id", "row"] if explode is None else ["id", "row", "item"], ["review"]
        for steps in self._fields:
            aspects = scores if steps == self.exploded else ["answer", *scores, "source", "page"]
            output_columns += (column_of(aspect, steps) for aspect in aspects)
        output_columns += (
            column_of("answer", steps) for steps in reversed(self._values) if steps not in self._fields
        )
        output_columns += ["status", "error", "fields"] if shows_fields else ["status", "error"]
        taken = set(map(plain, leading + output_columns))
        self._input_columns = {
            name: INPUT + name if plain(name) in taken or name.startswith(INPUT) else name
            for name in input_columns
        }
        self.columns = list(dict.fromkeys([*leading, *self._input_columns.values(), *output_columns]))

    def rows(self, entry: Entry, answer: Answer) -> Iterator[TableRow]:
        shared = {"id": entry.id, "row": entry.row.number, "status": answer.status, "error": answer.error}
        shared |= {column: entry.row.cells.get(name) for name, column in self._input_columns.items()}
        is_assessed = answer.outcome == "answered" and answer.fields is not None
        for part in parts_of(answer, self.exploded):
            cells = shared | {"item": part.item, "fields": [each for _, each in part.entries] or None}
            for steps in self._values:
                is_json = isinstance(value := part.value_at(steps), dict | list) or (
                    not steps and answer.text
                )
                cells[column_of("answer", steps)] = as_json(value) if is_json else value
            by_field = self._by_field(part)
            for steps, entries in by_field.items():
                cells |= {column_of(aspect, steps): value for aspect, value in _summary(entries).items()}
            flagged = [steps for steps, entries in by_field.items() if any(map(_needs_review, entries))]
            review = ", ".join(name_of(steps) or "answer" for steps in flagged) if is_assessed else "all"
            columns = {column_of("answer", steps) for steps in (flagged if is_assessed else self._fields)}
            yield TableRow(cells | {"review": review or None}, columns)

    def _shapes(self, shape: Shape, steps: Steps) -> Iterator[tuple[Steps, Shape]]:
        """Yields each value that gets columns. Any list but the exploded one is a single cell."""
        yield steps, shape
        if shape.kind == "object" or steps == self.exploded:
            for step, part in shape.parts.items():
                yield from self._shapes(part, (*steps, step))

    def _holds_the_exploded_list(self, steps: Steps) -> bool:
        """The exploded list and its ancestors get no JSON column, which every item's row would repeat."""
        return self.exploded is not None and self.exploded[: len(steps)] == steps

    def _by_field(self, part: Part) -> dict[Steps, list[Json]]:
        """Groups `fields` entries by column. The entry of a null object counts for each column inside it."""
        by_field: dict[Steps, list[Json]] = {steps: [] for steps in self._fields}
        for steps, entry in part.entries:
            holder = nearest_ancestor(steps, by_field)
            if holder is None or (holder == self.exploded and EACH in steps):
                holders = [each for each in by_field if each[: len(steps)] == steps]
            else:
                holders = [holder]
            for each in holders:
                by_field[each].append(entry)
        return {steps: entries for steps, entries in by_field.items() if entries}


def _needs_review(entry: Json) -> bool:
    return bool(entry.get("review", entry["confidence"] < REVIEW_THRESHOLD))


def _summary(fields: list[Json]) -> Json:
    """The scores, source and page of one cell. A cell with several values gets their lowest score."""
    sources = [field["source"] for field in fields if "source" in field]
    scores = {
        name: [field[name] for field in fields if name in field] for name in ("confidence", "probability")
    }
    return {name: round(float(min(each)), 4) for name, each in scores.items() if each} | {
        "source": " | ".join(each["text"] for each in sources if "text" in each) or None,
        "page": next((each["page"] for each in sources if "page" in each), None),
    }
