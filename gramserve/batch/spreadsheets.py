"""Makes text safe for a spreadsheet: the limits and escapes of an Excel cell, and formulas in CSV."""

import re

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384
CUT_MARK = "… [too long for a cell]"

_MAX_UTF16_UNITS = 32_767
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_NEEDS_AN_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_STARTS_A_FORMULA = re.compile(r"'*\s*[=+@\uff1d\uff0b\uff0d\uff20-]")
_HARMLESS = re.compile(r"\s*[+-](?:[\d .,()]*|\d+(?:\.\d+)?[eE][+-]?\d+)")
"""A signed number, a telephone number or a lone dash."""


def cell_text(text: str) -> str:
    """Escapes the characters that XML cannot hold, and truncates the text to a cell's size."""
    units = _NEEDS_AN_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text).encode("utf-16-le")
    if len(units) <= 2 * _MAX_UTF16_UNITS:
        return units.decode("utf-16-le")
    return units[: 2 * (_MAX_UTF16_UNITS - len(CUT_MARK))].decode("utf-16-le", "ignore") + CUT_MARK


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def escape_formula(text: str) -> str:
    """Prefixes an apostrophe, so that a spreadsheet does not run a CSV cell as a formula.

    A text that looks escaped already gets a second one, so that `unescape_formula` can restore it.
    """
    return f"'{text}" if _would_run(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _would_run(cell[1:]) else cell


def _would_run(text: str) -> bool:
    return bool(_STARTS_A_FORMULA.match(text) and not _HARMLESS.fullmatch(text.lstrip("'")))
