"""Writes an answer's `fields`: adds each value's source, and lowers the confidence of unsupported values."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from deployments.sources.dates import StatedDates
from deployments.sources.finder import SourceFinder, Value
from deployments.sources.passages import Passage, Source
from replicas.events import AssessedField

INVENTED_PART_CONFIDENCE_FACTOR = 0.1
"""Multiplies a date's confidence once for each part, such as the year, that the request does not give."""
PARTIAL_SOURCE_CONFIDENCE_FACTOR = 0.1
"""Multiplies a value's confidence if its source is only some of the lines of a phrase."""
NO_SOURCE_CONFIDENCE_FACTOR = 0.5
"""Multiplies a value's reported confidence if it has no source, while other values of the answer do."""

_ROW = re.compile(r".*/\d+(?=/)", re.DOTALL)
"""Matches a JSON Pointer up to the innermost array item that holds the value."""


class FieldWriter:
    def __init__(self, passages: Sequence[Passage], whole_text: str | None) -> None:
        """`whole_text` is all the text that the model was given, or None if the prompt has images too."""
        self._dates = None if whole_text is None else StatedDates(whole_text)
        self._finder = SourceFinder(passages)

    def entries(self, fields: Iterable[AssessedField]) -> list[dict[str, Any]]:
        fields = list(fields)
        sources = self._sources(fields)
        any_has_source = any(sources.values())
        return [self._entry(field, sources.get(index), any_has_source) for index, field in enumerate(fields)]

    def _entry(self, field: AssessedField, source: Source | None, any_has_source: bool) -> dict[str, Any]:
        confidence = field.confidence
        if field.text and field.origin != "forced" and not field.alternatives:
            if any_has_source and not source:
                confidence *= NO_SOURCE_CONFIDENCE_FACTOR
            elif source and "partial" in source:
                confidence *= PARTIAL_SOURCE_CONFIDENCE_FACTOR
        entry: dict[str, Any] = {"pointer": field.pointer} | (
            {} if field.call is None else {"call": field.call}
        )
        entry |= {"confidence": confidence, "origin": field.origin}
        entry |= {"absent": True} if field.is_absent else {}
        if invented := self._invented_parts(field, has_source=source is not None):
            entry |= {
                "confidence": confidence * INVENTED_PART_CONFIDENCE_FACTOR ** len(invented),
                "invented": invented,
            }
        if field.alternatives:
            entry["alternatives"] = [each._asdict() for each in field.alternatives]
        return entry | ({"source": source} if source else {})

    def _invented_parts(self, field: AssessedField, has_source: bool) -> list[str]:
        if not (self._dates and field.text) or field.origin == "forced":
            return []
        # A date with a source has its day, even if that is a word, as in "the first of May".
        return [part for part in self._dates.invented_parts(field.text) if not (has_source and part == "day")]

    def _sources(self, fields: list[AssessedField]) -> dict[int, Source | None]:
        """Each field's source, by index. A value outside any row is a row of its own."""
        rows = defaultdict[object, dict[int, Value]](dict)
        for index, field in enumerate(fields):
            if field.text:
                row = _ROW.match(field.pointer)
                rows[(field.call, row[0]) if row else index][index] = Value(field.text, field.is_number)
        self._finder.restart()
        sources: dict[int, Source | None] = {}
        for values in rows.values():
            sources.update(zip(values, self._finder.find_row(list(values.values())), strict=True))
        return sources
