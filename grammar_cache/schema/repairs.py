"""Repairs the mistakes that real clients make in a schema, where a mistake has only one possible meaning.

Nothing is refused here. An ambiguous mistake is left as it is, for the reader to refuse.
"""

import json
import re
from typing import Any

from grammar_cache.compiled import Note
from grammar_cache.errors import join_pointer
from grammar_cache.schema.document import HOLDS_LIST, HOLDS_MAP, HOLDS_ONE, HOLDS_SUBSCHEMAS, Subschema
from grammar_cache.schema.keywords import (
    ASSERTIONS,
    BOUNDS,
    COUNTS,
    TYPES,
    UNDECLARED,
    Draft,
    has_valid_value,
)
from grammar_cache.schema.values import compact

Keywords = dict[str, Any]

_ALIASES = {
    "integer": "int int32 int64 long",
    "number": "float double",
    "string": "str",
    "boolean": "bool",
    "array": "list tuple",
    "object": "dict",
    "null": "none",
}
_TYPES_NAMED: dict[str, list[str]] = {
    **{alias: [name] for name in TYPES for alias in (name, *_ALIASES[name].split())},
    **{alias: list(TYPES) for alias in ("any", "type_unspecified")},
}
# Keywords in snake case, as Google's SDK dumps them.
_KEYWORD_NAMED = {re.sub("([A-Z])", r"_\1", name).lower().removeprefix("$"): name for name in ASSERTIONS}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


def repair_subschema(schema: Keywords, subschema: Subschema, draft: Draft) -> tuple[Keywords, list[Note]]:
    """One subschema as it was meant, with a note for each repair. Old names go in `subschema.spellings`."""
    meant: Keywords = {}
    notes = []

    def note(keyword: str, detail: str) -> None:
        notes.append(subschema.note(keyword, "interpreted", detail))

    for written, value in schema.items():
        # A colon or space may end up inside the quotes. Under a declared draft, such a word is ignored.
        bare = written.strip(": ") if draft is UNDECLARED else written
        keyword = bare if bare in ASSERTIONS else _KEYWORD_NAMED.get(written, written)
        if keyword not in ASSERTIONS:
            meant[written] = value
        elif reason := _why_absent(keyword, value, schema, subschema.pointer):
            note(written, reason)
        else:
            repaired = _repaired(keyword, value, schema, join_pointer(subschema.pointer, written))
            if keyword != written and not _may_rename(keyword, repaired, schema, draft):
                meant[written] = value
                continue
            if keyword != written:
                subschema.spellings[keyword] = written
                note(keyword, f"It is read as '{keyword}'.")
            if repaired != value:
                note(keyword, _how_read(keyword, repaired))
            meant[keyword] = repaired
    _gather_required(meant)
    return meant, notes


def repaired_keywords(schema: Keywords, draft: Draft = UNDECLARED) -> Keywords:
    """One subschema as the compiler reads it, in plain JSON, for code that walks the caller's schema itself.

    The subschemas that it holds are not repaired.
    """
    # With a property's pointer, draft 3's `required: true` is dropped. The compiler refuses it elsewhere.
    keywords, _ = repair_subschema(schema, Subschema("/properties/any"), draft)
    return {
        keyword: _as_json(value) if keyword in HOLDS_SUBSCHEMAS else value
        for keyword, value in keywords.items()
    }


def _as_json(held: Any) -> Any:
    """Replaces each `Subschema`, which stands for a type's name, by its keywords."""

    def plain(each: Any) -> Any:
        return each.keywords if isinstance(each, Subschema) else each

    if isinstance(held, dict) and any(isinstance(each, Subschema) for each in held.values()):
        return {name: plain(each) for name, each in held.items()}
    return list(map(plain, held)) if isinstance(held, list) else plain(held)


def would_fit(keyword: str, value: Any, schema: Keywords) -> bool:
    """Whether `keyword` could have this value in `schema`, after repairs."""
    if keyword == "required" and value is True:
        return True
    return value is not None and _is_usable(keyword, _repaired(keyword, value, schema, ""))


def names_a_type(value: Any) -> bool:
    return isinstance(value, str | list) and bool(_types_named(value))


def _why_absent(keyword: str, value: Any, schema: Keywords, pointer: str) -> str | None:
    # With no other keyword, `type: null` may be YAML's way to name the null type.
    if value is None and keyword != "const" and schema != {"type": None}:
        return "It is null, so it is read as absent."
    is_property = pointer.rpartition("/")[0].endswith("/properties")
    if keyword == "required" and (value is False or (value is True and is_property)):
        return f"As in draft 3, it says that this value is {'required' if value else 'optional'}."
    return None


def _may_rename(keyword: str, value: Any, schema: Keywords, draft: Draft) -> bool:
    """Whether a word may be read as `keyword`. If not, it is probably an extension, and only gets a note."""
    return _is_usable(keyword, value) and keyword in draft.assertions and schema.get(keyword) is None


def _is_usable(keyword: str, value: Any) -> bool:
    return str(value).startswith("#/") if keyword == "$ref" else has_valid_value(keyword, value)


def _repaired(keyword: str, value: Any, schema: Keywords, pointer: str) -> Any:
    match value:
        case _ if keyword == "type":
            return value if has_valid_value(keyword, value) else _types_named(value) or value
        case "0" if keyword in COUNTS and keyword.startswith("max"):
            return value  # Protocol Buffers write this for a limit that is not set.
        case str() if keyword in COUNTS | BOUNDS | {"multipleOf"} and _NUMBER.fullmatch(value):
            return json.loads(value)
        case "true" | "false" if keyword in ("uniqueItems", "nullable", "additionalProperties"):
            return json.loads(value)
        case str() if keyword == "required":
            properties = schema.get("properties")
            return [value] if isinstance(properties, dict) and value in properties else value
        case [_, *_] if keyword == "enum" and _are_quoted_numbers(value, schema):
            return list(map(json.loads, value))
        # PHP, R and Lua do not tell an empty list from an empty object.
        case [] if keyword in HOLDS_MAP:
            return {}
        case dict() if keyword == "required" and not value:
            return []
        case str() if keyword in HOLDS_ONE - {"$ref"}:
            return _schema_named(value, pointer)
        case list() if keyword in HOLDS_LIST:
            return [_schema_named(each, join_pointer(pointer, index)) for index, each in enumerate(value)]
        # A map with a string under "type" may be a schema's keywords, put one level too deep, so is left
        # alone.
        case dict() if keyword in HOLDS_MAP and not isinstance(value.get("type"), str):
            return {name: _schema_named(each, join_pointer(pointer, name)) for name, each in value.items()}
    return value


def _how_read(keyword: str, repaired: Any) -> str:
    if keyword in HOLDS_SUBSCHEMAS and repaired and repaired is not True:
        return "The name of a type, in place of a schema, is read as a schema of that type."
    return f"Its value is read as {compact(repaired)[:200]}."


def _types_named(value: Any) -> list[str]:
    """The JSON types that `value` names, or none if any name is unknown. YAML turns "null" into None."""
    written = value if isinstance(value, list) else [value or ""]
    names = [str(name).lower().removeprefix("type.") for name in written]
    if not all(name in _TYPES_NAMED for name in names):
        return []
    return list({each: None for name in names for each in _TYPES_NAMED[name]})


def _schema_named(held: Any, pointer: str) -> Any:
    types = _types_named(held) if isinstance(held, str) else []
    return Subschema(pointer, {"type": types}) if types else held


def _are_quoted_numbers(values: list[Any], schema: Keywords) -> bool:
    """Gemini's `enum` holds only strings, whatever the type."""
    types = set(_types_named(schema.get("type"))) - {"null"}
    is_numeric = bool(types) and types <= {"integer", "number"}
    return is_numeric and all(isinstance(each, str) and _NUMBER.fullmatch(each) for each in values)


def _gather_required(keywords: Keywords) -> None:
    """Adds to `required` each property that has draft 3's `required: true`."""
    properties, required = keywords.get("properties"), keywords.get("required", [])
    if isinstance(properties, dict) and isinstance(required, list):
        flagged = [
            name
            for name, each in properties.items()
            if isinstance(each, dict) and each.get("required") is True
        ]
        if flagged:
            keywords["required"] = required + flagged
