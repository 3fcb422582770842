"""Catches words that were meant to constrain the answer, and that a validator would pass over.

Older schemas in wide use have such words too, and their users cannot change them. There the word only gets a
note, which names the keyword.
"""

import re
from functools import lru_cache
from typing import Any

from grammar_cache.errors import schema_error
from grammar_cache.schema import quotes
from grammar_cache.schema.drafts import ASSERTIONS, METADATA, UNDECLARED, draft_of
from grammar_cache.schema.formats import FORMATS
from grammar_cache.schema.near_misses import letters_of, nearest
from grammar_cache.schema.repairs import names_a_type, would_fit
from grammar_cache.schema.values import compact

Keywords = dict[str, Any]

# How authors mark a word as their own, or switch a keyword off.
_SET_ASIDE = re.compile(r"[_$@#/]|[xX]-")
_STANDARD = ASSERTIONS | METADATA | {"discriminator", "contentEncoding", "contentMediaType", "contentSchema"}
_LIST_NO_PROPERTY = {"type", "required", "additionalProperties"}
_KEYWORDS_AND_USUAL_KEYS = {"items", "format"}
_METADATA_AND_USUAL_KEYS = ("id", "title", "description")

# What other schema languages call a keyword, beside each type.
_OF_NUMBERS = {
    "minimum": "min minvalue",
    "maximum": "max maxvalue",
    "enum": "choices allowedvalues",
}
_OTHER_NAMES = {
    "integer": _OF_NUMBERS,
    "number": _OF_NUMBERS,
    "string": {
        "minLength": "min minlen",
        "maxLength": "max maxlen",
        "pattern": "regex regexp",
        "enum": "choices allowedvalues",
    },
    "array": {"minItems": "min minlen", "maxItems": "max maxlen", "uniqueItems": "unique"},
    "object": {"properties": "property props"},
}
# Schemas of every age have these, so they only get their note.
_IN_REAL_USE = ("min", "max")
_FORMAT_SPELT = {letters_of(name): name for name in FORMATS}


def is_legacy(root: Any) -> bool:
    """Whether it declares draft 7 or an earlier one, or keeps its parts where those drafts do."""
    return isinstance(root, dict) and (
        draft_of(root, UNDECLARED).ignores_ref_siblings or "definitions" in root
    )


def keyword_meant(word: str, schema: Keywords) -> str | None:
    letters = letters_of(word)
    for keyword, names in _OTHER_NAMES.get(str(schema.get("type")), {}).items():
        if letters in names.split():
            return keyword
    # `inclusiveMinimum` is two letters away from its opposite.
    return _nearest_keyword(letters.removeprefix("inclusive"))


@lru_cache(maxsize=1024)
def _nearest_keyword(letters: str) -> str | None:
    return nearest(letters, ASSERTIONS)


def refuse_mistakes(pointer: str, schema: Keywords, asserted: Keywords, in_legacy: bool) -> None:
    """`schema` has its slips mended, and `asserted` is the part of it that asserts something."""
    unknown = [word for word in schema if word not in _STANDARD and word not in _IN_REAL_USE]
    for word in unknown:
        if (keyword := _misspelt(word, schema)) and (keyword == quotes.KEYWORD or not in_legacy):
            remedy = f"Write '{keyword}', or start a word of your own with '_'"
            raise schema_error(pointer, word[:100], "is unknown, and would be ignored", remedy)
    # Only case and punctuation count in a format's name: pydantic's `uuid4` is no slip for `uuid`.
    written = str(schema.get("format"))
    if not in_legacy and (meant := _FORMAT_SPELT.get(letters_of(written), written)) != written:
        raise schema_error(pointer, "format", "is misspelt, and would be ignored", f"Make it '{meant}'")
    if asserted.keys() <= _LIST_NO_PROPERTY or asserted.keys() <= _KEYWORDS_AND_USUAL_KEYS:
        own = {word: schema[word] for word in unknown if not _SET_ASIDE.match(word)}
        if pointer:
            strays = [] if in_legacy else _inner_properties(own, asserted)
        else:
            strays = _root_properties(own, schema, asserted, in_legacy)
        if strays:
            example = compact({"type": "object", "properties": {strays[0][:100]: {"type": "string"}}})
            remedy = f"An object's keys go under 'properties', each with a schema, as in {example}"
            raise schema_error(pointer, strays[0][:100], "constrains nothing", remedy)


def _misspelt(word: str, schema: Keywords) -> str | None:
    keyword = keyword_meant(word, schema)
    if not keyword or keyword in schema or (keyword in ("then", "else") and "if" not in schema):
        return None
    # `$ref` and `x-quote` themselves start as a word that is set aside does.
    if _SET_ASIDE.match(word) and word[0].lower() != keyword[0]:
        return None
    return keyword if would_fit(keyword, schema[word], schema) else None


def _root_properties(own: Keywords, schema: Keywords, asserted: Keywords, in_legacy: bool) -> list[str]:
    """The words that stand for an object's keys, as in `{"city": "string"}`."""
    if in_legacy:
        return [word for word, value in own.items() if names_a_type(value)]
    # Real schemas keep definitions at the root, under the names of their classes.
    own = {word: value for word, value in own.items() if not (word[:1].isupper() and _has_properties(value))}
    if asserted:
        return [word for word, value in own.items() if _describes_a_value(value)]
    return [*own, *(word for word in _METADATA_AND_USUAL_KEYS if _describes_a_value(schema.get(word)))]


def _inner_properties(own: Keywords, asserted: Keywords) -> list[str]:
    """Real schemas annotate a part with one such word, as in `{"value": "string"}`."""
    typed = [word for word, value in own.items() if names_a_type(value)]
    return typed if asserted.get("type") == "object" or ("type" not in asserted and len(typed) > 1) else []


def _has_properties(value: Any) -> bool:
    return isinstance(value, dict) and "properties" in value


def _describes_a_value(value: Any) -> bool:
    return names_a_type(value) or (isinstance(value, dict) and names_a_type(value.get("type")))
