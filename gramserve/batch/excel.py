"""What a cell of an Excel workbook can hold."""

import re

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384
CUT_MARK = "… [too long for a cell]"

_MAX_UTF16_UNITS = 32_767
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_NEEDS_AN_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def cell_text(text: str) -> str:
    """Escapes the characters that XML cannot hold, and truncates the text to a cell's size."""
    units = _NEEDS_AN_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text).encode("utf-16-le")
    if len(units) <= 2 * _MAX_UTF16_UNITS:
        return units.decode("utf-16-le")
    return units[: 2 * (_MAX_UTF16_UNITS - len(CUT_MARK))].decode("utf-16-le", "ignore") + CUT_MARK


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
