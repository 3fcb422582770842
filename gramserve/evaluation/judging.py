"""Compares an answer with its label, value by value, as a person would."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from decimal import Decimal
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import regex
from scipy.optimize import linear_sum_assignment

from grammar_cache.quoting.typography import plain
from gramserve.batch.answers import Answer, as_text
from gramserve.batch.shapes import EACH, END, Shape, Steps, nearest_ancestor, steps_of
from gramserve.evaluation.labels import Labels
from gramserve.evaluation.notation import Notation
from gramserve.transport.servers import Json

LOOSE = 0.9
"""How alike two texts of a `--loose` field must be, by difflib's ratio."""

_SPACING = re.compile(r"\s|(?<!\d)[.,;]|[.,;](?!\d)")
_CURRENCY = regex.compile(r"\p{Sc}")
_STARTS_AS_A_CODE = re.compile(r"\D*0\d|\+")


class Verdict(NamedTuple):
    """Whether one value is right. An item that the answer lacks has `END` as its index."""

    steps: Steps
    field: Steps
    given: Any
    expected: Any
    is_right: bool


class JudgedEntry(NamedTuple):
    entry: Json
    errors: list[Verdict]


class Judgement(NamedTuple):
    verdicts: list[Verdict]
    entries: list[JudgedEntry]
    """The answer's `fields` entries that the labels cover. Empty if the answer was cut or failed."""


class Judge:
    def __init__(self, shape: Shape, labels: Labels, loose: Collection[Steps] = ()) -> None:
        self._shape, self._labels, self._loose = shape, labels, loose

    def judge(self, answer: Answer, expected: Any) -> Judgement:
        verdicts = list(self._verdicts(answer.value, expected, (), ()))
        if answer.outcome == "failed":
            return Judgement([each._replace(is_right=False) for each in verdicts], [])
        entries = {
            steps_of(each["pointer"]): each for each in answer.fields or () if answer.outcome == "answered"
        }
        covered = defaultdict[Steps | None, list[Verdict]](list)
        for verdict in verdicts:
            covered[nearest_ancestor(verdict.steps, entries)].append(verdict)
        lists = {each.steps[:at] for each in verdicts for at in range(len(each.steps))}
        judged = [
            JudgedEntry(entry, [each for each in covered[steps] if not each.is_right])
            for steps, entry in entries.items()
            if steps in covered or (steps[-1:] == (END,) and steps[:-1] in lists)
        ]
        return Judgement(verdicts, judged)

    def _verdicts(self, given: Any, expected: Any, steps: Steps, field: Steps) -> Iterator[Verdict]:
        if field not in self._labels.fields and self._shape.at(*field[:-1]).kind == "object":
            return
        shape, values = self._shape.at(*field), [each for each in (given, expected) if each is not None]
        if all(isinstance(each, dict) for each in values) and (any(values) or shape.kind == "object"):
            given, expected = given or {}, expected or {}
            for key in {**shape.parts, **given, **expected}:
                yield from self._verdicts(given.get(key), expected.get(key), (*steps, key), (*field, key))
        elif all(isinstance(each, list) for each in values) and any(values):
            for step, item, label in self._paired(given or [], expected or [], (*field, EACH)):
                yield from self._verdicts(item, label, (*steps, step), (*field, EACH))
        else:
            yield Verdict(steps, field, given, expected, self._is_same(given, expected, field))

    def _paired(self, given: list[Any], expected: list[Any], field: Steps) -> Iterator[tuple[str, Any, Any]]:
        """Matches a list's items with the label's, so that the pairs share as many values as possible."""
        holders = defaultdict[Hashable, list[int]](list)
        for column, item in enumerate(expected):
            for key in set(self._keys(item, field)):
                holders[key].append(column)
        shared = np.zeros((len(given), len(expected)), np.float32)
        for row, item in enumerate(given):
            for key in set(self._keys(item, field)):
                shared[row, holders.get(key, [])] += 1
            if field in self._loose:
                shared[row] += [self._is_same(item, label, field) for label in expected]
        partners = dict(zip(*linear_sum_assignment(shared, maximize=True), strict=True))
        yield from (
            (str(row), item, expected[partners[row]] if row in partners else None)
            for row, item in enumerate(given)
        )
        taken = set(partners.values())
        yield from ((END, None, label) for column, label in enumerate(expected) if column not in taken)

    def _keys(self, value: Any, field: Steps) -> Iterator[Hashable]:
        if isinstance(value, dict | list):
            for step, each in value.items() if isinstance(value, dict) else ((EACH, each) for each in value):
                yield from self._keys(each, (*field, step))
        else:
            yield field, self._key(value, field)

    def _is_same(self, given: Any, expected: Any, field: Steps) -> bool:
        if self._key(given, field) == self._key(expected, field):
            return True
        first, second = _letters(as_text(given)), _letters(as_text(expected))
        return field in self._loose and SequenceMatcher(None, first, second, autojunk=False).ratio() >= LOOSE

    def _key(self, value: Any, field: Steps) -> Hashable:
        """A key that is equal for values which a person would call the same.

        Absent, null and "" are equal.
        """
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            return Decimal(str(value)), ""
        text = as_text(value).strip() if value not in ([], {}) else ""
        return _text_key(text, self._labels.notations.get(field, Notation()))


@lru_cache(maxsize=2**16)
def _text_key(text: str, notation: Notation) -> Hashable:
    if day := notation.day(text):
        return day
    if not _STARTS_AS_A_CODE.match(text) and (amount := notation.amount(text)):
        unit = _letters(_CURRENCY.sub("", amount.unit))
        if not unit or " " in amount.unit:  # "12 kg" is an amount, and "A12" a name
            return amount.value, unit
    return _letters(text)


def _letters(text: str) -> str:
    return _SPACING.sub("", plain(text).casefold())
