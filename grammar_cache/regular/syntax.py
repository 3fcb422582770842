"""The syntax tree of a regular expression."""

from dataclasses import dataclass

from grammar_cache.regular.charset import ANY_CHARACTER, CharSet


@dataclass(frozen=True)
class Concat:
    parts: tuple["Pattern", ...]


@dataclass(frozen=True)
class Either:
    options: tuple["Pattern", ...]


@dataclass(frozen=True)
class Loop:
    body: "Pattern"
    min: int
    max: int | None
    lazy: bool = False
    """Whether the loop is lazy, as `a*?` is. That changes which match is found, not whether one is."""


@dataclass(frozen=True)
class Look:
    """A lookaround. Anchors and word boundaries are lookarounds too."""

    body: "Pattern"
    ahead: bool
    negated: bool


@dataclass(frozen=True)
class Group:
    body: "Pattern"
    number: int


@dataclass(frozen=True)
class Backreference:
    group: int


Pattern = CharSet | Concat | Either | Loop | Look | Group | Backreference

START = Look(ANY_CHARACTER, ahead=False, negated=True)
END = Look(ANY_CHARACTER, ahead=True, negated=True)
ANYTHING = Loop(ANY_CHARACTER, 0, None)


def anywhere(pattern: Pattern) -> Pattern:
    """The texts in which `pattern` is found."""
    return Concat((ANYTHING, pattern, ANYTHING))
