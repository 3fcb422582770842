"""Parses a label's dates and numbers in its column's notation: day or month first, comma or point."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple, Self

from grammar_cache.quoting.dates import read_dates
from grammar_cache.quoting.numbers import read_numbers
from grammar_cache.quoting.typography import KeyedText

_LONGEST = 80
"""A longer text is no date or number."""
_BESIDE_A_DATE = re.compile(
    r"\W*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|the)?\W*(?:T?00:00(?::00)?Z?)?\W*", re.I
)
_DAY_AND_MONTH = re.compile(r"\W*(\d\d?)(?: ?[./-] ?|(?=\d{6}\b))(\d\d?)")
_YEARS_AHEAD = 20
"""A two-digit year is in this century, unless that is more than this many years ahead."""


class Amount(NamedTuple):
    value: Decimal
    unit: str
    """The text around the number."""


class Notation(NamedTuple):
    is_day_first: bool | None = None
    has_decimal_comma: bool = False

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        """Infers a column's notation from those of its texts that are unambiguous."""
        orders, marks = Counter[bool](), Counter[str]()
        for text in texts:
            day_first, month_first = _days(text, True), _days(text, False)
            orders.update([bool(day_first)] * (bool(day_first) != bool(month_first)))
            if len(_amounts(text)) == 1 and (mark := re.search(r"\d([.,])\d{1,2}\D*$", text)):
                marks[mark[1]] += 1
        return cls(
            orders[True] > orders[False] if orders[True] != orders[False] else None, marks[","] > marks["."]
        )

    def day(self, text: str) -> str | None:
        """The date in ISO 8601. The day comes first unless the column shows otherwise."""
        is_day_first = self.is_day_first is not False
        days = _days(text, is_day_first) or _days(text, not is_day_first)
        latest = f"{datetime.date.today().year + _YEARS_AHEAD}"
        return max(days, key=lambda day: (day < latest, day), default=None)

    def is_ambiguous(self, text: str) -> bool:
        return self.is_day_first is None and Notation(True).day(text) != Notation(False).day(text)

    def amount(self, text: str) -> Amount | None:
        """`1.250` may be 1.25 or 1250. It is the smaller if its mark is the column's decimal mark."""
        is_decimal = ("," if self.has_decimal_comma else ".") in text
        amounts = sorted(_amounts(text), key=lambda each: abs(each.value), reverse=not is_decimal)
        return amounts[0] if amounts else None


def _days(text: str, is_day_first: bool) -> set[str]:
    """The ISO dates that the whole text can mean, with the day first or with the month first."""
    readings = read_dates(KeyedText(text)) if len(text) <= _LONGEST else ()
    days = {day for start, stop, day in readings if _BESIDE_A_DATE.fullmatch(text[:start] + text[stop:])}
    if not (digits := _DAY_AND_MONTH.match(text)):
        return days
    first, second = map(int, digits.groups())
    day_first, month_first = (
        {each for each in days if each.endswith(f"-{month:02}-{day:02}")}
        for day, month in ((first, second), (second, first))
    )
    return (day_first if is_day_first else month_first) if day_first or month_first else days


def _amounts(text: str) -> list[Amount]:
    """The readings of the text's only number, with its sign and its scale. A percentage keeps its digits."""
    readings = read_numbers(text) if len(text) <= _LONGEST else ()
    amounts = {
        Amount(value, text[:start] + text[stop:]) for start, stop, value in readings if text[stop - 1] != "%"
    }
    amounts = {each for each in amounts if not any(map(str.isdigit, each.unit))}
    shortest = min((len(each.unit) for each in amounts), default=0)
    return [each for each in amounts if len(each.unit) == shortest]
