"""Which keywords each draft of JSON Schema has."""

from dataclasses import dataclass
from typing import Any

import referencing.jsonschema as specifications
from referencing import Specification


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

# 2020-12, which finds subschemas in the older places too.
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
"""Known only to be refused."""


def _has_id(schema: Any) -> bool:
    return isinstance(schema, dict) and isinstance(schema.get("$id"), str)


def _subschemas(schema: Any) -> list[Any]:
    found = [
        *specifications.DRAFT202012.subresources_of(schema),
        *specifications.DRAFT7.subresources_of(schema),
    ]
    return list({id(subschema): subschema for subschema in found if isinstance(subschema, dict)}.values())


def draft_of(schema: dict[str, Any], inherited: Draft) -> Draft:
    """Validators take a `$schema` that they do not know for the latest draft, and so do we."""
    declared = schema.get("$schema")
    if not isinstance(declared, str):
        return inherited
    if "json-schema.org/draft-03" in declared:
        return DRAFT_3
    return _DECLARED.get(declared.removesuffix("#"), UNDECLARED)
