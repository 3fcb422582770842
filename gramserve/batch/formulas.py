"""Keeps a spreadsheet from running a text in a CSV file, with an apostrophe before it."""

import re

_STARTS_A_FORMULA = re.compile(r"'*\s*[=+@\uff1d\uff0b\uff0d\uff20-]")
_HAS_NOTHING_TO_RUN = re.compile(r"\s*[+-](?:[\d .,()]*|\d+(?:\.\d+)?[eE][+-]?\d+)")
"""A signed number, a telephone number or a lone dash."""


def guarded(text: str) -> str:
    """Prefixes an apostrophe, so that a spreadsheet does not run a CSV cell as a formula.

    A text that looks escaped already gets a second one, so that `unescape_formula` can restore it.
    """
    return f"'{text}" if _would_run(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _would_run(cell[1:]) else cell


def _would_run(text: str) -> bool:
    return bool(_STARTS_A_FORMULA.match(text) and not _HAS_NOTHING_TO_RUN.fullmatch(text.lstrip("'")))
