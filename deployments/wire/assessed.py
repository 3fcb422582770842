"""Words an answer's `fields`, and finds where each value stands in the request."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from deployments.wire.body import Json
from deployments.wire.dates import StatedDates
from deployments.wire.passages import Passage
from grammar_cache.quoting.word_edges import stands_apart
from replicas.events import AssessedField

INVENTED = 0.1
"""What is left of a value's confidence for each part of it that the request does not give."""

_NUMBER = re.compile(r"(?<![\d.])(?:(?<!\w)-)?(?:\d{1,3}(?:,\d{3}(?!\d))+|\d+)(?:\.\d+)?")


class _Place(NamedTuple):
    message: int
    start: int
    end: int


class FieldWriter:
    def __init__(self, passages: Sequence[Passage], whole_text: str | None) -> None:
        """`whole_text` is all that the model was told, or None if that is more than text."""
        self._dates = None if whole_text is None else StatedDates(whole_text)
        # Earlier turns are often examples, so the latest goes first.
        self._passages = sorted(passages, key=lambda passage: (not passage.is_quotable, -passage.message))

    def entries(self, fields: Iterable[AssessedField]) -> list[Json]:
        entries, last = [], None
        for field in fields:
            entry: Json = {"pointer": field.pointer} | ({} if field.call is None else {"call": field.call})
            entry |= {"confidence": field.confidence, "origin": field.origin}
            if invented := self._invented_parts(field):
                entry |= {"confidence": field.confidence * INVENTED ** len(invented), "invented": invented}
            if field.alternatives:
                entry["alternatives"] = [each._asdict() for each in field.alternatives]
            if field.text and (place := self._source(field.text, field.is_number, last)):
                entry["source"], last = place._asdict(), place
            entries.append(entry)
        return entries

    def _invented_parts(self, field: AssessedField) -> list[str]:
        if not (self._dates and field.text) or field.origin == "forced":
            return []
        return self._dates.invented_parts(field.text)

    def _source(self, text: str, is_number: bool, last: _Place | None) -> _Place | None:
        """Values tend to follow the text's order, so the first place after the last one's is preferred."""
        if not is_number:
            return next(self._places_of(text, last), None)
        places = self._numbers.get(Decimal(text), [])
        later = (each for each in places if last and each.message == last.message and each.start >= last.end)
        return next(later, places[0] if places else None)

    def _places_of(self, text: str, last: _Place | None) -> Iterator[_Place]:
        """As it is written, and then in any case."""
        for wanted, is_exact in ((text, True), (text.lower(), False)):
            for passage, lowered in zip(self._passages, self._lowered, strict=True):
                after = last.end if last and last.message == passage.message else 0
                for origin in (after, 0) if after else (0,):
                    for start in _starts(passage.text if is_exact else lowered, wanted, origin):
                        if stands_apart(passage.text, start, start + len(wanted)):
                            yield _Place(passage.message, start, start + len(wanted))

    @cached_property
    def _lowered(self) -> list[str]:
        # It is the one capital whose small form is longer, which would shift every offset.
        return [passage.text.replace("\u0130", "i").lower() for passage in self._passages]

    @cached_property
    def _numbers(self) -> dict[Decimal, list[_Place]]:
        places: dict[Decimal, list[_Place]] = {}
        for passage in self._passages:
            for found in _NUMBER.finditer(passage.text):
                number = Decimal(found[0].replace(",", ""))
                places.setdefault(number, []).append(_Place(passage.message, *found.span()))
        return places


def _starts(text: str, wanted: str, origin: int) -> Iterator[int]:
    while (origin := text.find(wanted, origin)) >= 0:
        yield origin
        origin += 1
