"""Reports what a validator would silently ignore, though the author meant it to constrain the answer.

A keyword that is not enforced gets a note, and a likely typo is refused. Older schemas in wide use have
such typos too, and their users cannot change them, so there a typo only gets a note that names the keyword.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from grammar_cache.errors import schema_error
from grammar_cache.schema import x_quote
from grammar_cache.schema.document import Document, SchemaId, Subschema
from grammar_cache.schema.formats import FORMATS
from grammar_cache.schema.keywords import ASSERTIONS, METADATA, UNDECLARED, Draft, draft_of
from grammar_cache.schema.repairs import names_a_type, would_fit
from grammar_cache.schema.values import compact

# Keywords that assert nothing unless another keyword stands beside them.
_NEEDS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
_FLAG_NEEDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


Keywords = dict[str, Any]

# Prefixes with which authors mark an extension, or switch a keyword off.
_EXTENSION_PREFIX = re.compile(r"[_$@#/]|[xX]-")
_STANDARD = ASSERTIONS | METADATA | {"discriminator", "contentEncoding", "contentMediaType", "contentSchema"}
_LIST_NO_PROPERTY = {"type", "required", "additionalProperties"}
_KEYWORDS_AND_USUAL_KEYS = {"items", "format"}
_METADATA_AND_USUAL_KEYS = ("id", "title", "description")

# For each type, the names that other schema languages give to a keyword.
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
# Real schemas of every draft use these words, so they get a note and no error.
_IN_REAL_USE = ("min", "max")


# The limit for one document, so that thousands of names and properties still compile in time.
_MAX_COMPARISONS = 20_000


_LONGEST = 64
# A name up to `_SHORT` letters allows no edit, since nearly every such word is one edit from another.
_SHORT = 3
_LONG = 10


def why_not_asserted(keyword: str, schema: dict[str, Any], draft: Draft) -> str | None:
    """The reason, for a note, why the keyword is not enforced here. None if it is enforced."""
    value = schema[keyword]
    if keyword not in ASSERTIONS:
        return f"It asserts nothing.{_hint(keyword_meant(keyword, schema))}"
    ends_a_list = keyword == "additionalItems" and isinstance(schema.get("items"), list)
    if keyword not in draft.assertions and not ends_a_list:
        return f"It is not part of {draft.name}. Remove '$schema' to have it enforced."
    if draft.ignores_ref_siblings and "$ref" in schema and keyword not in ("$ref", "nullable"):
        return f"In {draft.name}, keywords beside '$ref' are ignored. Join them with 'allOf'."
    needed = _NEEDS.get(keyword) or (value is True and _FLAG_NEEDS.get(keyword))
    if needed and needed not in schema:
        return f"It asserts nothing without '{needed}'."
    if keyword == "additionalItems" and not ends_a_list:
        return "It asserts nothing unless 'items' is a list."
    if keyword == "format" and isinstance(value, str) and value not in FORMATS:
        return f"This format is not a standard one.{_hint(nearest(value, FORMATS))}"
    return None


def _hint(meant: str | None) -> str:
    return f" Did you mean '{meant}'?" if meant else ""


def is_legacy(root: Any) -> bool:
    """Whether the schema declares draft 7 or an earlier one, or has `definitions` as those drafts do."""
    return isinstance(root, dict) and (
        draft_of(root, UNDECLARED).ignores_ref_siblings or "definitions" in root
    )


def keyword_meant(word: str, schema: Keywords) -> str | None:
    """The keyword that the unknown `word` probably stands for, if any."""
    letters = letters_of(word)
    for keyword, names in _OTHER_NAMES.get(str(schema.get("type")), {}).items():
        if letters in names.split():
            return keyword
    # `inclusiveMinimum` is two letters away from its opposite.
    return _nearest_keyword(letters.removeprefix("inclusive"))


@lru_cache(maxsize=1024)
def _nearest_keyword(letters: str) -> str | None:
    return nearest(letters, ASSERTIONS)


def refuse_typos(pointer: str, schema: Keywords, asserted: Keywords, in_legacy: bool) -> None:
    """Refuses a misspelt keyword or format, and object keys that are written outside `properties`.

    `schema` is already repaired, and `asserted` is the part of it that is enforced.
    """
    unknown = [word for word in schema if word not in _STANDARD and word not in _IN_REAL_USE]
    for word in unknown:
        if (keyword := _misspelt(word, schema)) and (keyword == x_quote.KEYWORD or not in_legacy):
            remedy = f"Write '{keyword}', or start a word of your own with '_'"
            raise schema_error(pointer, word[:100], "is unknown, and would be ignored", remedy)
    # A format is misspelt only by case or punctuation: pydantic's `uuid4` is no typo for `uuid`.
    written = str(schema.get("format"))
    if not in_legacy and (meant := _FORMAT_SPELT.get(letters_of(written), written)) != written:
        raise schema_error(pointer, "format", "is misspelt, and would be ignored", f"Make it '{meant}'")
    if asserted.keys() <= _LIST_NO_PROPERTY or asserted.keys() <= _KEYWORDS_AND_USUAL_KEYS:
        candidates = {word: schema[word] for word in unknown if not _EXTENSION_PREFIX.match(word)}
        if pointer:
            misplaced = [] if in_legacy else _inner_properties(candidates, asserted)
        else:
            misplaced = _root_properties(candidates, schema, asserted, in_legacy)
        if misplaced:
            example = compact({"type": "object", "properties": {misplaced[0][:100]: {"type": "string"}}})
            remedy = f"An object's keys go under 'properties', each with a schema, as in {example}"
            raise schema_error(pointer, misplaced[0][:100], "constrains nothing", remedy)


def _misspelt(word: str, schema: Keywords) -> str | None:
    keyword = keyword_meant(word, schema)
    if not keyword or keyword in schema or (keyword in ("then", "else") and "if" not in schema):
        return None
    # `$ref` and `x-quote` have an extension's prefix themselves, and so do their typos.
    if _EXTENSION_PREFIX.match(word) and word[0].lower() != keyword[0]:
        return None
    return keyword if would_fit(keyword, schema[word], schema) else None


def _root_properties(
    candidates: Keywords, schema: Keywords, asserted: Keywords, in_legacy: bool
) -> list[str]:
    """The unknown words at the root that were meant as an object's keys, as in `{"city": "string"}`."""
    if in_legacy:
        return [word for word, value in candidates.items() if names_a_type(value)]
    # Real schemas keep definitions at the root, under the names of their classes.
    candidates = {
        word: value
        for word, value in candidates.items()
        if not (word[:1].isupper() and _has_properties(value))
    }
    if asserted:
        return [word for word, value in candidates.items() if _describes_a_value(value)]
    return [
        *candidates,
        *(word for word in _METADATA_AND_USUAL_KEYS if _describes_a_value(schema.get(word))),
    ]


def _inner_properties(candidates: Keywords, asserted: Keywords) -> list[str]:
    """Like `_root_properties`, but lenient: real subschemas have annotations like `"value": "string"`."""
    typed = [word for word, value in candidates.items() if names_a_type(value)]
    return typed if asserted.get("type") == "object" or ("type" not in asserted and len(typed) > 1) else []


def _has_properties(value: Any) -> bool:
    return isinstance(value, dict) and "properties" in value


def _describes_a_value(value: Any) -> bool:
    return names_a_type(value) or (isinstance(value, dict) and names_a_type(value.get("type")))


def note_misspelt_required(document: Document) -> None:
    """Notes each `required` name that is a near miss of a property.

    Such a schema is valid, but makes the model write a second key beside the one that was meant.
    """
    subschemas, comparisons = document.subschemas, 0
    undeclared = {
        schema_id: names
        for schema_id, each in enumerate(subschemas)
        if (names := set(each.keywords.get("required", ())).difference(each.keywords.get("properties", ())))
    }
    holders = _holders(subschemas) if undeclared else {}
    for schema_id, names in undeclared.items():
        subschema = subschemas[schema_id]
        beside = document.reached([schema_id, *holders.get(schema_id, ())], through=("$ref", "allOf"))
        properties = {key for each in beside for key in subschemas[each].keywords.get("properties", ())}
        optional = properties.difference(subschema.keywords["required"])
        unknown = sorted(names - properties)
        comparisons += len(beside) + len(optional) * len(unknown)
        if comparisons > _MAX_COMPARISONS:
            return
        for name in unknown:
            if meant := nearest(name, optional):
                detail = f"{name!r} is no property, so it is a key of its own. Did you mean {meant!r}?"
                document.notes.append(subschema.note("required", "interpreted", detail))


def _holders(subschemas: list[Subschema]) -> dict[SchemaId, list[SchemaId]]:
    """For each subschema, the subschemas that apply it in place, as by `allOf` or `$ref`."""
    holders = defaultdict(list)
    for schema_id, each in enumerate(subschemas):
        for _, part in each.in_place():
            holders[part].append(schema_id)
    return holders


def nearest(written: str, known: Iterable[str]) -> str | None:
    """The known name that differs only in case, punctuation and one letter, or two if it is long."""
    letters = letters_of(written[:_LONGEST])
    close = [
        (count, name)
        for name in known
        if (count := _edit_distance(letters, meant := letters_of(name)))
        <= (len(meant) > _SHORT) + (len(meant) > _LONG)
    ]
    return min(close)[1] if close and letters else None


def _edit_distance(written: str, meant: str) -> int:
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


_FORMAT_SPELT = {letters_of(name): name for name in FORMATS}
