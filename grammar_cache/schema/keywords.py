"""Which keywords each draft of JSON Schema has, and what the value of each keyword must look like."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import referencing.jsonschema as specifications
from referencing import Specification

from grammar_cache.errors import schema_error
from grammar_cache.regular.reader import PatternError, read_pattern
from grammar_cache.schema.document import HOLDS_LIST, HOLDS_MAP, HOLDS_ONE, Subschema


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DRAFT_4 = _names("""
    $ref type enum nullable allOf anyOf oneOf not minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
    minLength maxLength pattern format items additionalItems minItems maxItems uniqueItems properties
    patternProperties additionalProperties required minProperties maxProperties dependencies x-quote
""")
_DRAFT_6 = _DRAFT_4 | _names("const contains propertyNames")
_DRAFT_7 = _DRAFT_6 | _names("if then else")
_DRAFT_2019 = _DRAFT_7 - {"dependencies"} | _names("""
    $recursiveRef dependentRequired dependentSchemas minContains maxContains unevaluatedItems
    unevaluatedProperties
""")
_DRAFT_2020 = _DRAFT_2019 - {"additionalItems", "$recursiveRef"} | {"prefixItems", "$dynamicRef"}

ASSERTIONS = _DRAFT_7 | _DRAFT_2019 | _DRAFT_2020
"""The keywords that constrain a value in some draft. The package's docstring says how to add one."""

METADATA = _names("""
    $schema $id id $anchor $dynamicAnchor $recursiveAnchor $vocabulary $defs definitions $comment
    title description default examples deprecated readOnly writeOnly
""")
"""Standard keywords that nobody expects to be enforced, so they get no note."""


@dataclass(frozen=True)
class Draft:
    name: str
    specification: Specification[Any]
    assertions: frozenset[str]
    ignores_ref_siblings: bool = False
    has_array_items: bool = True
    has_exclusive_flags: bool = False
    contains_evaluates: bool = False
    integers_have_no_point: bool = False


_DECLARED = {
    "http://json-schema.org/draft-04/schema": Draft(
        "draft 4",
        specifications.DRAFT4,
        _DRAFT_4,
        True,
        has_exclusive_flags=True,
        integers_have_no_point=True,
    ),
    "http://json-schema.org/draft-06/schema": Draft("draft 6", specifications.DRAFT6, _DRAFT_6, True),
    "http://json-schema.org/draft-07/schema": Draft("draft 7", specifications.DRAFT7, _DRAFT_7, True),
    "https://json-schema.org/draft/2019-09/schema": Draft("2019-09", specifications.DRAFT201909, _DRAFT_2019),
    "https://json-schema.org/draft/2020-12/schema": Draft(
        "2020-12", specifications.DRAFT202012, _DRAFT_2020, has_array_items=False, contains_evaluates=True
    ),
}

# For a schema without `$schema`: 2020-12, but with draft 7's places for subschemas and anchors too.
_ANY_SPELLING = Specification(  # type: ignore[call-arg]
    name="undeclared",
    id_of=lambda schema: specifications.DRAFT7.id_of({"$id": schema["$id"]}) if _has_id(schema) else None,
    subresources_of=lambda schema: _subschemas(schema),
    anchors_in=lambda _, schema: [
        *specifications.DRAFT202012.anchors_in(schema),
        *(specifications.DRAFT7.anchors_in(schema) if _has_id(schema) else ()),
    ],
    maybe_in_subresource=specifications.DRAFT202012.maybe_in_subresource,
)
UNDECLARED = Draft("2020-12", _ANY_SPELLING, ASSERTIONS, has_exclusive_flags=True, contains_evaluates=True)
DRAFT_3 = Draft("draft 3", specifications.DRAFT3, frozenset())
"""Draft 3 is recognised only so that the reader can refuse it."""


def _has_id(schema: Any) -> bool:
    return isinstance(schema, dict) and isinstance(schema.get("$id"), str)


def _subschemas(schema: Any) -> list[Any]:
    found = [
        *specifications.DRAFT202012.subresources_of(schema),
        *specifications.DRAFT7.subresources_of(schema),
    ]
    return list({id(subschema): subschema for subschema in found if isinstance(subschema, dict)}.values())


def draft_of(schema: dict[str, Any], inherited: Draft) -> Draft:
    """An unknown `$schema` is read as the latest draft, as other validators read it."""
    declared = schema.get("$schema")
    if not isinstance(declared, str):
        return inherited
    if "json-schema.org/draft-03" in declared:
        return DRAFT_3
    return _DECLARED.get(declared.removesuffix("#"), UNDECLARED)


TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
COUNTS = frozenset(
    bound + thing for bound in ("min", "max") for thing in ("Length", "Items", "Contains", "Properties")
)


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool | Subschema)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_schemas(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_schema, value))


def _is_map(of: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(of, value.values()))


def _is_types(value: Any) -> bool:
    return all(name in TYPES for name in (value if isinstance(value, list) else [value]))


# For each group of keywords: what the error says that their value must be, and the test of that value.
_FORMS: list[tuple[frozenset[str] | set[str], str, Callable[[Any], bool]]] = [
    (HOLDS_ONE - {"$ref", "items"} | {"additionalItems"}, "a schema: an object or a boolean", _is_schema),
    ({"items"}, "a schema", lambda value: _is_schema(value) or _is_schemas(value)),
    (HOLDS_LIST, "a list of one or more schemas", lambda value: _is_schemas(value) and bool(value)),
    (HOLDS_MAP, "an object whose every value is a schema", _is_map(_is_schema)),
    (COUNTS, "a whole number, 0 or more", lambda value: _is_number(value) and value >= 0 and value % 1 == 0),
    ({"minimum", "maximum"}, "a number", _is_number),
    ({"exclusiveMinimum", "exclusiveMaximum"}, "a number", lambda value: isinstance(value, int | float)),
    ({"multipleOf"}, "a number above 0", lambda value: _is_number(value) and value > 0),
    ({"$ref", "$dynamicRef", "$recursiveRef", "pattern", "format"}, "a string", lambda v: isinstance(v, str)),
    ({"uniqueItems", "nullable", "x-quote"}, "true or false", lambda value: isinstance(value, bool)),
    ({"enum"}, "a list of values", lambda value: isinstance(value, list)),
    ({"required"}, "a list of property names, beside 'properties'", _is_names),
    ({"dependentRequired"}, "an object whose every value is a list of names", _is_map(_is_names)),
    (
        {"dependencies"},
        "an object whose every value is a schema or a list of names",
        _is_map(lambda value: _is_schema(value) or _is_names(value)),
    ),
    ({"type"}, f"one of {', '.join(TYPES)}, or a list of them", _is_types),
]
_FORM_OF = {keyword: (form, fits) for keywords, form, fits in _FORMS for keyword in keywords}


def has_valid_value(keyword: str, value: Any) -> bool:
    return keyword not in _FORM_OF or _FORM_OF[keyword][1](value)


def require_well_formed(pointer: str, keyword: str, value: Any) -> None:
    if not has_valid_value(keyword, value):
        raise schema_error(pointer, keyword, "is malformed", f"Make it {_FORM_OF[keyword][0]}")
    for pattern in [value] if keyword == "pattern" else value if keyword == "patternProperties" else ():
        try:
            read_pattern(pattern)
        except PatternError as error:
            problem = f"is not a regular expression that can be used: {error}"
            raise schema_error(pointer, keyword, problem, "Correct the pattern") from None
