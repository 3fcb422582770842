"""Finds the dates in a text, as people write them. An ambiguous date yields all of its readings."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import product
from typing import NamedTuple

import regex

from grammar_cache.quoting.typography import KeyedText, search_key

# Month names in the main European languages, in the form that they have in a date. Any prefix of
# `_SHORTEST` letters or more matches too.
_ABBREVIATED = """
january february march april may june july august september october november december
januar februar märz april mai juni juli august september oktober november dezember
jänner feber maerz april mai juni juli august september oktober november dezember
janvier février mars avril mai juin juillet août septembre octobre novembre décembre
enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre
janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro
januari februari maart april mei juni juli augustus september oktober november december
januari februari marts april maj juni juli augusti september oktober november desember
stycznia lutego marca kwietnia maja czerwca lipca sierpnia września października listopada grudnia
ianuarie februarie martie aprilie mai iunie iulie august septembrie octombrie noiembrie decembrie
január február március április május június július augusztus szeptember október november december
января февраля марта апреля мая июня июля августа сентября октября ноября декабря
січня лютого березня квітня травня червня липня серпня вересня жовтня листопада грудня
ιανουαρίου φεβρουαρίου μαρτίου απριλίου μαΐου ιουνίου ιουλίου αυγούστου σεπτεμβρίου οκτωβρίου νοεμβρίου
δεκεμβρίου
"""
# These names match only in full: Finnish's November starts with "mar".
_WHOLE = """
tammikuuta helmikuuta maaliskuuta huhtikuuta toukokuuta kesäkuuta heinäkuuta elokuuta syyskuuta lokakuuta
marraskuuta joulukuuta
ledna února března dubna května června července srpna září října listopadu prosince
ocak şubat mart nisan mayis haziran temmuz ağustos eylül ekim kasim aralik
"""
_SHORTEST = 3


def _months() -> dict[str, set[int]]:
    months = defaultdict(set, mrz={3}, mrt={3})
    for names, shortest in ((_ABBREVIATED, _SHORTEST), (_WHOLE, None)):
        for index, name in enumerate(names.split()):
            for length in range(shortest or len(name), len(name) + 1):
                months[_unaccented(search_key(name[:length]))].add(index % 12 + 1)
    return dict(months)


def _unaccented(word: str) -> str:
    letters = unicodedata.normalize("NFD", word.replace("\u0131", "i"))
    return "".join(each for each in letters if not unicodedata.combining(each))


_MONTHS = _months()


def months_named(key: str) -> set[int]:
    """The months that a word's `search_key` may name. An abbreviation may name two, as French "jui" does."""
    return _MONTHS.get(_unaccented(key), set())


class DateReading(NamedTuple):
    start: int
    stop: int
    value: str
    """The date in ISO 8601."""


_FIRSTS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth""".split()  # noqa: SIM905
_ORDINALS = {
    word: day
    for day, word in enumerate(
        [*_FIRSTS, *(f"twenty{each}" for each in _FIRSTS[:9]), "thirtieth", "thirtyfirst"], 1
    )
}

# The patterns run on a `search_key`, which is in lower case and has no space after a hyphen.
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
    """Yields the dates in no particular order. A date needs its day, its month and its year."""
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
    """Whether the digits are part of something longer, such as an IP address or a telephone number."""
    before, after = key[max(start - 2, 0) : start][::-1], key[stop : stop + 2]
    return any(each[:1] == mark and each[1:].isdigit() for each in (before, after))


def _dates(year: str, months: set[int], day: str) -> Iterator[str]:
    years = {2: [2000 + int(year), 1900 + int(year)], 4: [int(year)]}.get(len(year), [])
    number = int(day) if day.isdigit() and len(day) <= 2 else _ORDINALS.get(day.replace(" ", ""), 0)
    for each, month in product(years, months):
        with suppress(ValueError):
            yield date(each, month, number).isoformat()
