"""Reads the dates of a text as people write them. An ambiguous form has each of its readings."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import product
from typing import NamedTuple

import regex

from grammar_cache.quoting.months import months_named
from grammar_cache.quoting.typography import KeyedText


class DateReading(NamedTuple):
    start: int
    stop: int
    value: str
    """As ISO 8601 writes it."""


_FIRSTS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth""".split()  # noqa: SIM905
_ORDINALS = {
    word: day
    for day, word in enumerate(
        [*_FIRSTS, *(f"twenty{each}" for each in _FIRSTS[:9]), "thirtieth", "thirtyfirst"], 1
    )
}

# The patterns read a search key: it is in small letters, and has no space after a hyphen.
_SUFFIX = r"(?: ?(?:st|nd|rd|th)|er|ste|de|:?[ea]|\.?[º°ª]|\.)?"
_IN_WORDS = rf"\b(?P<day>(?:twenty ?|thirty ?)?(?:{'|'.join(_FIRSTS)}|thirtieth))"
_DAY = rf"(?:(?<!\d)(?P<day>\d\d?)(?!\d){_SUFFIX}|{_IN_WORDS})"
_MONTH = r"(?P<name>\p{L}{3,12}+)\.?"
_GAP = r" ?[-/.]? ?"
_BEFORE_YEAR = r"(?: ?[-/.,]? ?| del? | of |,? in the year )'?"
_YEAR = r"(?P<year>[12]\d{3}(?!\d)|\d\d(?![.,:]?\d))"
_UNTIL = r" ?(?:-|to|and|bis|au|al) ?\d\d?" + _SUFFIX
_DAY_THEN_MONTH = rf"(?:(?: day)? of | day | de |{_GAP}){_MONTH}{_BEFORE_YEAR}{_YEAR}"
_CLOCK = r" \d\d:\d\d:\d\d(?: \p{L}{3,4})?"
_FORMS = [
    regex.compile(form)
    for form in (
        rf"{_DAY}{_DAY_THEN_MONTH}",
        rf"(?<![\d./-]){_DAY}{_UNTIL}{_DAY_THEN_MONTH}",
        rf"\b{_MONTH}{_GAP}(?:the )?{_DAY}(?:{_UNTIL}|{_CLOCK})?{_BEFORE_YEAR}(?<!\d){_YEAR}",
        rf"\b{_MONTH} \d\d?{_SUFFIX} ?(?:-|to|and) ?{_DAY},? {_YEAR}",
        rf"(?<!\d)(?P<year>[12]\d{{3}}){_GAP}{_MONTH}{_GAP}{_DAY}",
        r"(?<!\d)(?P<year>\d{4})[年년](?P<month>\d\d?)[月월](?P<day>\d\d?)[日일]",
        r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?!\d)",
        r"(?<!\d)(?P<day>\d\d)(?P<month>\d\d)(?P<year>(?:19|20)\d\d)(?!\d)",
        r"(?<!\d)(?P<month>\d\d)(?P<day>\d\d)(?P<year>(?:19|20)\d\d)(?!\d)",
    )
]
_IN_DIGITS = regex.compile(r"(?<!\d)(\d{4}|\d\d?) ?([./-]) ?(\d\d?) ?\2 ?(\d{4}|\d\d?)(?!\d)")


def read_dates(text: KeyedText) -> Iterator[DateReading]:
    """In no order. A date needs its day, its month and its year."""
    for form in _FORMS:
        for found in form.finditer(text.key):
            parts = found.groupdict()
            months = months_named(parts["name"]) if "name" in parts else {int(parts["month"])}
            for value in _dates(parts["year"], months, parts["day"]):
                yield DateReading(*text.span(*found.span()), value)
    for found in _IN_DIGITS.finditer(text.key, overlapped=True):
        first, mark, middle, last = found.groups()
        if not _is_in_a_longer_run(text.key, *found.span(), mark) or len(first) == 4:
            orders = (last, middle, first), (last, first, middle), (first, middle, last)
            for value in {each for y, month, day in orders for each in _dates(y, {int(month)}, day)}:
                yield DateReading(*text.span(*found.span()), value)


def _is_in_a_longer_run(key: str, start: int, stop: int, mark: str) -> bool:
    """Such as an IP address or a telephone number."""
    before, after = key[max(start - 2, 0) : start][::-1], key[stop : stop + 2]
    return any(each[:1] == mark and each[1:].isdigit() for each in (before, after))


def _dates(year: str, months: set[int], day: str) -> Iterator[str]:
    years = {2: [2000 + int(year), 1900 + int(year)], 4: [int(year)]}.get(len(year), [])
    number = int(day) if day.isdigit() and len(day) <= 2 else _ORDINALS.get(day.replace(" ", ""), 0)
    for each, month in product(years, months):
        with suppress(ValueError):
            yield date(each, month, number).isoformat()
