"""A size in the config. Pydantic's `ByteSize` alone reads a text's first number and ignores what follows."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field

_SIZE = re.compile(r"(?P<number>(\d+(_\d+)*(\.\d+)?|\.\d+)(e\+?\d\d?)?)\s*(?P<unit>[a-z]*)")
# Thousands separators need two commas: a lone one may be a decimal point, so 1,500MiB is refused.
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3}){2,}\s*[a-z]*")


def _normalised(size: object) -> object:
    if isinstance(size, bool):
        raise ValueError(f"{size} is not a size")
    if not isinstance(size, str):
        return size
    text = size.strip().lower()
    match = _SIZE.fullmatch(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
    if not match:
        cause = "has a comma that could mean two things" if "," in text else "is not a number and a unit"
        raise ValueError(f"{size!r} {cause}. Write it like 1.5GiB or 1500MB")
    number, unit = Decimal(match["number"]), match["unit"]
    if not unit and "." in f"{number:f}":
        raise ValueError(f"{size!r} has a fraction, so it needs a unit, as in 1.5GiB")
    return f"{number:f}{unit}b" if unit.endswith("i") else f"{number:f}{unit}"  # Kubernetes writes 2Gi


Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_normalised)]
