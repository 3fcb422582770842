"""Finds the name that a misspelt one stands for."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_LONGEST = 64
# Nearly every word this short is one letter away from another.
_SHORT = 3
_LONG = 10


def nearest(written: str, known: Iterable[str]) -> str | None:
    """The known name that differs only in case, punctuation and one letter, or two if it is long."""
    letters = letters_of(written[:_LONGEST])
    close = [
        (count, name)
        for name in known
        if (count := _slips(letters, meant := letters_of(name)))
        <= (len(meant) > _SHORT) + (len(meant) > _LONG)
    ]
    return min(close)[1] if close and letters else None


def _slips(written: str, meant: str) -> int:
    """How many letters are missing, extra, wrong or out of place. Above two, it is only a lower bound."""
    if (surplus := abs(len(written) - len(meant))) > 2:
        return surplus
    matcher = SequenceMatcher(None, written, meant, autojunk=False)
    unmatched = max(len(written), len(meant)) - sum(block.size for block in matcher.get_matching_blocks())
    if surplus or sorted(written) == sorted(meant):
        return unmatched
    # `count` has all but one letter of `const`, and yet is two changes away.
    return sum(one != other for one, other in zip(written, meant, strict=True))


def letters_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
