"""What the compiler pool returns: plain data that can cross a process boundary."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

FORMAT_VERSION = 9

Intervention = Literal["closed_early", "substituted"]
How = Literal["checked", "narrowed", "interpreted", "annotation"]


@dataclass(frozen=True)
class Note:
    """A keyword that the grammar does not enforce exactly as written, and what happens to it instead."""

    pointer: str
    keyword: str
    how: How
    detail: str


@dataclass(frozen=True)
class Verdict:
    """The ingress's summary of a compiled constraint. A refused constraint raises `ConstraintError`."""

    notes: tuple[Note, ...]
    min_budget: int
    """The fewest tokens in which an answer is sure to fit."""


@dataclass(frozen=True)
class CompiledConstraint:
    verdict: Verdict
    masks: str
    """The grammar that xgrammar makes masks from, in EBNF."""
    grammar: bytes
    """Our own grammar with its checks, pickled, so that only the replica that uses it pays to unpack it."""
    version: int = FORMAT_VERSION

    @property
    def size(self) -> int:
        """Bytes, roughly, for caches to count."""
        return len(self.masks) + len(self.grammar)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.masks.encode() + self.grammar).digest()
