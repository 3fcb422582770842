"""What the value of each keyword must look like."""

from collections.abc import Callable
from typing import Any

from grammar_cache.errors import schema_error
from grammar_cache.regular.reader import PatternError, read_pattern
from grammar_cache.schema.document import HOLDS_LIST, HOLDS_MAP, HOLDS_ONE, Subschema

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


def has_its_form(keyword: str, value: Any) -> bool:
    return keyword not in _FORM_OF or _FORM_OF[keyword][1](value)


def require_well_formed(pointer: str, keyword: str, value: Any) -> None:
    if not has_its_form(keyword, value):
        raise schema_error(pointer, keyword, "is malformed", f"Make it {_FORM_OF[keyword][0]}")
    for pattern in [value] if keyword == "pattern" else value if keyword == "patternProperties" else ():
        try:
            read_pattern(pattern)
        except PatternError as error:
            problem = f"is not a regular expression that can be used: {error}"
            raise schema_error(pointer, keyword, problem, "Correct the pattern") from None
