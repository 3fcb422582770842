"""Finds the parts of a date or time that its format demands and the request's text does not give.

The model knows the format and is sure of such a part, so its probability does not reveal the invention.
"""

import re
from functools import cached_property

_ISO = re.compile(
    r"(?:(?P<year>\d{4})-\d\d-(?P<day>\d\d))?[Tt ]?"
    r"(?:(?P<clock>\d\d:\d\d):\d\d(?:\.\d+)?(?P<zone>[Zz]|[+-]\d\d:\d\d)?)?",
    re.ASCII,
)
_HOUR_WORD = r"\s?(?:[ap]\.?m\b\.?|h\b|uhr|o.clock|[時时点시])"
_CLOCK = rf"(?i:\d(?:[:h]\d\d(?:{_HOUR_WORD})?|{_HOUR_WORD}|T\d{{4,6}})|\b(?:noon|midday|midnight))"
_OFFSET = r"Z\b|[+\-\u2212](?:\d\d:?[034][05]\b|\d\d\b(?![:.]))"
_ZONE_NAME = r"[A-Z]{1,4}T\b|MES?Z\b|MSK\b|(?:\w+ ){1,2}[Tt]ime\b|Eastern|Central|Mountain|Pacific"
_SURELY_A_ZONE = r"UTC|GMT|Zulu|[Tt]ime ?[Zz]one|(?:Africa|America|Asia|Australia|Europe|Pacific)/[A-Z]"
# An offset or a short name counts only after a time: "VAT" and "-10" are no zones.
_ZONE = rf"{_CLOCK}(?:\.\d{{1,9}})?\s?\(?(?:{_OFFSET}|{_ZONE_NAME})|\b(?:{_SURELY_A_ZONE})"


class StatedDates:
    def __init__(self, text: str) -> None:
        self._text = text

    def invented_parts(self, value: str) -> list[str]:
        """The parts of `value` that the text lacks. Empty unless `value` is an ISO 8601 date or time."""
        if not (found := _ISO.fullmatch(value)):
            return []
        year, day = found["year"], found["day"]
        is_invented = {
            "year": year and not self._numbers & {int(year), int(year[2:])},
            "day": day and int(day) not in self._numbers,
            "time": found["clock"] and not self._has_clock,
            "zone": found["zone"] and not self._has_zone,
        }
        return [part for part, invented in is_invented.items() if invented]

    @cached_property
    def _numbers(self) -> set[int]:
        """All numbers in the text, and the two-digit parts of dates without separators, such as 20240305."""
        numbers = set()
        for digits in set(re.findall(r"\d{1,14}", self._text)):
            pairs = re.findall("..", digits[:8]) if len(digits) in (6, 8, 12, 14) else []
            numbers |= {int(digits), *map(int, pairs)}
        return numbers

    @cached_property
    def _has_clock(self) -> bool:
        return bool(re.search(_CLOCK, self._text))

    @cached_property
    def _has_zone(self) -> bool:
        return bool(re.search(_ZONE, self._text))
