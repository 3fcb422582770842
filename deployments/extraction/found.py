"""A value that a window gave, with its `fields`."""

import json
from statistics import fmean
from typing import Any, NamedTuple

from deployments.wire.body import Json
from grammar_cache.errors import join_pointer

UNSOURCED = 0.2
"""What is left of a value's support if it does not stand in its window."""

Place = tuple[int, int, int]
"""A document, a page, and an offset in it."""


class Found(NamedTuple):
    value: Any
    fields: list[Json]
    """Their pointers start at this value."""
    is_second: bool = False
    """Whether it is from a second reading of one row, which says nothing of single values."""

    def at(self, step: str | int) -> "Found":
        prefix = join_pointer("", str(step))
        inside = (each for each in self.fields if f"{each['pointer']}/".startswith(f"{prefix}/"))
        return Found(
            self.value[step],
            [each | {"pointer": each["pointer"][len(prefix) :]} for each in inside],
            self.is_second,
        )

    def fields_at(self, step: str | int) -> list[Json]:
        prefix = join_pointer("", str(step))
        return [each | {"pointer": prefix + each["pointer"]} for each in self.fields]

    @property
    def is_the_models(self) -> bool:
        return not any(each["origin"] in ("closed_early", "substituted") for each in self.fields)

    @property
    def support(self) -> float:
        weights = [each["confidence"] * (1 if "source" in each else UNSOURCED) for each in self.fields]
        return fmean(weights or [0])

    @property
    def identity(self) -> str:
        return json.dumps(_plain(self.value), sort_keys=True)


def place_of(field: Json) -> Place | None:
    source = field.get("source", {})
    return (source["document"], source["page"], source["start"]) if "start" in source else None


def _plain(value: Any) -> Any:
    """With 2.0 as 2, since they are one JSON value."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
