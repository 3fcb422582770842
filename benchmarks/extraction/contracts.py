"""The schema for extracting from real contracts, and the comparison of an answer with its labels."""

import gzip
import json
import re
from pathlib import Path
from typing import Any

SCHEMA = {
    "type": "object",
    "properties": {
        "party": {
            "type": "array",
            "items": {"type": "string"},
            "uniqueItems": True,
            "maxItems": 2,
            "description": "The full names of the companies or people who enter into the agreement",
        },
        "effective_date": {"type": "string", "format": "date"},
        "jurisdiction": {"type": "string", "description": "The state or country whose law governs it"},
        "term": {"type": "string", "description": "How long the agreement lasts, as a number and a unit"},
    },
    "required": ["party"],
}

_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NO_PART_OF_A_NAME = r"\b(?:the|state|commonwealth|of|inc|incorporated|corp|corporation|llc|ltd|limited|co)\b"


def read_contracts(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt") as lines:
        return list(map(json.loads, lines))


def labels_of(value: dict[str, Any]) -> set[tuple[str, str]]:
    """Case, punctuation and legal forms do not count, and a term is its number and its unit."""
    listed = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
    return {(key, _plain(key, each)) for key, values in listed.items() for each in values if each}


def _plain(key: str, text: str) -> str:
    text = text.lower()
    if key == "term":
        for number, word in enumerate(_NUMBERS, 1):
            text = re.sub(rf"\b{word}\b", str(number), text)
        return found.expand(r"\1 \2") if (found := re.search(r"(\d+)\W*(year|month|day)", text)) else text
    return re.sub(r"\W", "", re.sub(_NO_PART_OF_A_NAME, "", text.replace(".", "")))
