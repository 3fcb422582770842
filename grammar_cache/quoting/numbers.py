"""Finds the numbers in a text, as people write them. An ambiguous number yields all of its readings."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple


class NumberReading(NamedTuple):
    start: int
    stop: int
    value: Decimal
    """The value, with as many decimals as the text has."""


# These spaces group the digits of one number. A plain space may also separate two numbers.
_NO_BREAK = "\u00a0\u202f\u2009\u2007"
_SAME_LENGTH = str.maketrans(
    dict.fromkeys("\u2019\u02bc\u066c", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\uff0d", "-")
    | dict.fromkeys("\u066b\uff0e", ".")
    | dict.fromkeys(_NO_BREAK, _NO_BREAK[0])
    | {"\uff0c": ","}
)
_SPACE = f"[ {_NO_BREAK[0]}]"
_BOUND = rf"(?<![\d.,'])[1-9]\d{{0,2}}(?:{_NO_BREAK[0]}\d{{3}})+(?!\d)(?:[.,]\d+)?"
_RUN = re.compile(rf"{_BOUND}|(?:(?<![\w.)\]])\.)?\d+(?:[.,']\d+)*(?:[eE][+-]?\d\d?(?!\w))?")
_SPACED = [
    re.compile(rf"(?<!\d)(?<!\d[.,'])(?=([1-9]\d{{0,2}}(?: \d{{3}}){{{groups}}}(?:[.,]\d+)?)(?![.,]?\d))")
    for groups in range(1, 5)
]
_UNGROUPED = re.compile(r"\d*(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
# Groups have three digits, but in India all but the last have two.
_GROUPED = re.compile(
    r"(?!0)(?P<whole>\d{1,3}(?P<mark>[^\deE])(?:(?:\d{3}(?P=mark))*|(?:\d\d,)+)\d{3})"
    r"(?:(?!(?P=mark))[.,](?P<decimals>\d+))?"
)
_MAX_CHARACTERS = 120

_CURRENCY = rf"(?:[A-Z]{{0,3}}[$€£¥₹₩₽]|[A-Z]{{2,3}}|kr\.?|Fr\.|zł){_SPACE}?"
_MINUS = re.compile(rf"(?<![\w%)-])-(?:{_CURRENCY})?\Z")
_PERHAPS_MINUS = re.compile(
    rf"(?:(?<![\w-])-{_SPACE}(?:{_CURRENCY})?|(?<=\b[A-Z]{{2}})-|(?<=\b[A-Z]{{3}})-)\Z"
)
_MINUS_AFTER = re.compile(rf"-(?![\w-])|{_SPACE}?CR\b")
_OPENING = re.compile(rf"\({_SPACE}?(?:{_CURRENCY})?\Z")
_CLOSING = re.compile(rf"{_SPACE}?(?:%|{_CURRENCY})?\)")
_SIGN_REACH = 8

_POWERS = {
    word: power
    for power, words in {
        -2: "% percent",
        2: "hundred",
        3: "k thousand tsd",
        4: "万",
        5: "lakh lakhs",
        6: "m mn mio million millions millionen millones milioni miljoen",
        7: "crore crores",
        8: "億 亿",
        9: "bn billion mrd milliard milliards milliarden miliardi miljard",
        12: "trillion",
    }.items()
    for word in words.split()
}
_SCALE = re.compile(r"\s?(%|[万億亿]|(?:[a-z]{2,10}|(?<=\d)k|(?-i:(?<=\d)M))\b)", re.IGNORECASE)

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_WORDS = {word: n for n, word in enumerate(_SMALL)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_IN_WORDS = re.compile(
    rf"\b(?a:({'|'.join(_TENS)})(?:[\s-]+({'|'.join(_SMALL[1:10])}))?|({'|'.join(_SMALL)}))\b", re.IGNORECASE
)


def read_numbers(text: str) -> Iterator[NumberReading]:
    """Yields the numbers in no particular order."""
    text = text.translate(_SAME_LENGTH)
    for magnitude in _magnitudes(text):
        start, stop, value = magnitude
        yield from _signed(text, magnitude)
        if (scale := _SCALE.match(text, stop)) and (power := _POWERS.get(scale[1].lower())):
            yield from _signed(text, NumberReading(start, scale.end(), value.scaleb(power)))


def _magnitudes(text: str) -> Iterator[NumberReading]:
    for run in _RUN.finditer(text):
        start, stop = run.span()
        values = _values(run[0])
        yield from (NumberReading(start, stop, value) for value in values)
        if not values or ("," in run[0] and _is_in_a_list(text, start, stop)):
            yield from _parts(run[0], start, ",.'")
    for pattern in _SPACED:
        for found in pattern.finditer(text):
            yield from (NumberReading(*found.span(1), value) for value in _values(found[1]))
    for found in _IN_WORDS.finditer(text):
        yield NumberReading(*found.span(), Decimal(sum(_WORDS[w.lower()] for w in found.groups() if w)))


def _values(written: str) -> list[Decimal]:
    if not 0 < len(written) <= _MAX_CHARACTERS:
        return []
    values = [Decimal(written.replace(",", "."))] if _UNGROUPED.fullmatch(written) else []
    if found := _GROUPED.fullmatch(written):
        whole = found["whole"].replace(found["mark"], "").replace(",", "")
        values.append(Decimal(f"{whole}.{found['decimals'] or ''}"))
    return values


def _is_in_a_list(text: str, start: int, stop: int) -> bool:
    """Whether a comma may separate two numbers here, as in a row of CSV or in `[3,4]`."""
    after = text[stop : stop + 2]
    return text[start - 1 : start] in (",", "[") or (after[:1] == "," and after[1:].isalpha())


def _parts(written: str, start: int, marks: str) -> Iterator[NumberReading]:
    """Splits digits that are no single number, such as `3.50,4.20` or `25.12.2018`, at `marks`."""
    for part in written.split(marks[0]):
        values = _values(part)
        yield from (NumberReading(start, start + len(part), value) for value in values)
        if not values and marks[1:]:
            yield from _parts(part, start, marks[1:])
        start += len(part) + 1


def _signed(text: str, magnitude: NumberReading) -> Iterator[NumberReading]:
    """Applies the sign. A minus that touches the number is certain; other marks yield both signs."""
    start, stop, value = magnitude
    reach, negative = max(start - _SIGN_REACH, 0), value.copy_negate() if value else value
    before = text[reach:start]
    if "-" in before and (minus := _MINUS.search(text, reach, start)):
        yield NumberReading(minus.start(), stop, negative)
        return
    yield magnitude
    if "-" in before and (minus := _PERHAPS_MINUS.search(text, reach, start)):
        # "USD-4.50" is a negative amount, but "ABC-450" is a code.
        if minus[0] != "-" or not text[start:stop].isdigit():
            yield NumberReading(minus.start(), stop, negative)
    elif minus := _MINUS_AFTER.match(text, stop):
        yield NumberReading(start, minus.end(), negative)
    elif (closing := _CLOSING.match(text, stop)) and (opening := _OPENING.search(text, reach, start)):
        yield NumberReading(opening.start(), closing.end(), negative)
