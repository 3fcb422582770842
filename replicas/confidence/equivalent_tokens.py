"""Whether a token that the model did not write would have led to the same value."""

import json
import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from grammar_cache.arguments.reading import PYTHON_CONSTANTS
from replicas.confidence.leaves import Leaf

NUMBER_CHARACTERS = "0123456789.eE+-"
_NUMBER = re.compile(r"[0-9.eE+-]*")
_IN_PYTHON = {written: python for python, written in PYTHON_CONSTANTS.items()}
_LONGEST_TOKEN = 64


def agrees(leaf: Leaf, text: str, offset: int, rival: str) -> bool | None:
    """Whether the token text `rival`, written at `offset`, is consistent with the leaf's value.

    None if the token says nothing about the value, like whitespace before it.
    """
    if offset <= leaf.start < leaf.stop:
        for punctuation in "".join(text[offset : leaf.start].split()):
            rival = rival.lstrip()
            if rival and rival[0] != punctuation:
                return False
            rival = rival[1:]
        if not (rival := rival.lstrip()):
            return None
        offset = leaf.stop - len(text[leaf.start : leaf.stop].lstrip())
    if leaf.kind == "number":
        return _is_same_number(text[leaf.start : leaf.stop], text[leaf.start : offset] + rival)
    rest = text[offset : min(leaf.stop, offset + _LONGEST_TOKEN)]
    if leaf.kind == "literal":
        spellings = (leaf.as_json, _IN_PYTHON[leaf.as_json])
        return any(_overlaps(each[offset - leaf.start :], rival) for each in spellings)
    if leaf.kind != "string":
        return _overlaps("".join(rest.split()), "".join(rival.split())) if rival.strip() else None
    if leaf.closer:
        return _overlaps(rest + leaf.closer, rival) or rival.rstrip() == rest
    if offset == leaf.start and rival[0] in "'\"":
        rival = rest[0] + rival[1:]
    return any(_overlaps(each, rival) for each in _escapings(rest))


def _overlaps(written: str, rival: str) -> bool:
    """Whether one text is a prefix of the other.

    A rival that stops among digits probably meant a shorter number.
    """
    stops_in_digits = rival[-1:].isdigit() and written[len(rival) : len(rival) + 1].isdigit()
    return rival.startswith(written) or (written.startswith(rival) and not stops_in_digits)


def _escapings(rest: str) -> list[str]:
    """The rest of a string as written, with non-ASCII characters escaped, and with them unescaped."""
    spellings = [rest]
    if not rest.isascii() or "\\" in rest:
        with suppress(ValueError):
            value = json.loads('"' + rest.removesuffix('"') + '"')
            spellings += (json.dumps(value, ensure_ascii=flag)[1:] for flag in (True, False))
    return spellings


def _is_same_number(written: str, rival: str) -> bool:
    number = _NUMBER.findall(rival)[0]
    if number == rival and len(number) <= len(written):  # the next token may add digits
        return _overlaps(written, number) or ("." in number and number.rstrip("0") == written.rstrip("0"))
    with suppress(InvalidOperation):
        return Decimal(number) == Decimal(written) and (number != rival or "." in written)
    return False
