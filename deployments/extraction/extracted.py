"""A value extracted from one window, with its `fields` entries."""

import json
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

from deployments.extraction.windows import Line
from deployments.wire.body import Json
from grammar_cache.errors import join_pointer

NO_SOURCE_VOTE_WEIGHT = 0.2
"""Weighs a value that has no source in its window, when the merge ranks rival values.

The confidence that it multiplies may already include `NO_SOURCE_CONFIDENCE_FACTOR`.
"""

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NO_VALUE = re.compile(
    r"(?:null|none|n/a|unknown|not (?:specified|stated|given|provided|mentioned)\b.*)?", re.I
)

Place = tuple[int, int, int]
"""A document's index, a page number, and an offset in that page."""


class Extracted(NamedTuple):
    value: Any
    fields: list[Json]
    """The `fields` entries, with pointers relative to this value."""
    round: Literal["window", "row", "runoff"] = "window"
    """The pass that gave the value.

    A re-read `row` has no vote on single values, and a `runoff` adds no row.
    """
    table_rows: Sequence[Line] = ()
    """The window's lines that are table rows."""

    def at(self, step: str | int) -> "Extracted":
        prefix = join_pointer("", str(step))
        inside = (each for each in self.fields if f"{each['pointer']}/".startswith(f"{prefix}/"))
        return Extracted(
            self.value[step],
            [each | {"pointer": each["pointer"][len(prefix) :]} for each in inside],
            self.round,
            self.table_rows,
        )

    def fields_at(self, step: str | int) -> list[Json]:
        prefix = join_pointer("", str(step))
        return [each | {"pointer": prefix + each["pointer"]} for each in self.fields]

    @property
    def is_model_written(self) -> bool:
        return not any(each["origin"] in ("closed_early", "substituted") for each in self.fields)

    @property
    def is_sourced(self) -> bool:
        return any("source" in each for each in self.fields)

    @property
    def is_a_guess(self) -> bool:
        """Asked for a value that its window lacks, a small model writes a likely date, or "not specified"."""
        if self.is_sourced or not isinstance(self.value, str):
            return False
        [field] = self.fields
        if "alternatives" in field or field["origin"] == "forced":  # the value comes from the schema
            return False
        is_doubtful_date = _DATE.fullmatch(self.value) and field["confidence"] < 0.5
        return bool(is_doubtful_date or _NO_VALUE.fullmatch(self.value))

    @property
    def support(self) -> float:
        written = (each for each in self.fields if "absent" not in each)
        weights = [
            each["confidence"] * (1 if "source" in each else NO_SOURCE_VOTE_WEIGHT) for each in written
        ]
        return fmean(weights or [0])

    @property
    def absence_probability(self) -> float:
        """The probability that the window has no value here or, for a list, no further item."""
        if isinstance(self.value, dict) and self.value:
            return min(self.at(key).absence_probability for key in self.value)
        if self.value is None or isinstance(self.value, list):
            return min(
                (each["confidence"] for each in self.fields if each["pointer"] in ("", "/-")), default=1.0
            )
        return 1 - self.support

    @property
    def identity(self) -> str:
        return json.dumps(_plain(self.value), sort_keys=True)


def place_of(field: Json) -> Place | None:
    source = field.get("source", {})
    return (source["document"], source["page"], source["start"]) if "start" in source else None


def _plain(value: Any) -> Any:
    """Normalises for comparison: 2.0 equals 2, and "ACME CO., LTD." equals "Acme Co Ltd".

    Codes keep their case.
    """
    if isinstance(value, str) and " " in value:
        return re.sub(r"\s|[.,](?!\d)", "", value.casefold())
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
