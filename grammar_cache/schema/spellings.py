"""Rewrites the keywords of older drafts and of OpenAPI as 2020-12 spells them."""

from typing import Any

from grammar_cache.compiled import Note
from grammar_cache.errors import schema_error
from grammar_cache.schema.document import Subschema
from grammar_cache.schema.drafts import Draft

Keywords = dict[str, Any]


def modernise(keywords: Keywords, subschema: Subschema, draft: Draft) -> list[Note]:
    """Changes `keywords` in place, and leaves in `subschema` what they were called."""
    _exclusive_flags(keywords)
    _array_items(keywords, subschema, draft)
    _dependencies(keywords, subschema)
    return _nullable(keywords, subschema)


def _exclusive_flags(keywords: Keywords) -> None:
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(keywords.get(exclusive), bool) and keywords.pop(exclusive):
            keywords[exclusive] = keywords.pop(bound)


def _array_items(keywords: Keywords, subschema: Subschema, draft: Draft) -> None:
    if not isinstance(keywords.get("items"), list):
        return
    if "prefixItems" in keywords or not draft.has_array_items:
        raise schema_error(subschema.pointer, "items", "is a list", "In 2020-12, list them in 'prefixItems'")
    subschema.spellings |= {"prefixItems": "items", "items": "additionalItems"}
    if prefix := keywords.pop("items"):
        keywords["prefixItems"] = prefix
    if "additionalItems" in keywords:
        keywords["items"] = keywords.pop("additionalItems")


def _dependencies(keywords: Keywords, subschema: Subschema) -> None:
    for name, dependency in keywords.pop("dependencies", {}).items():
        modern = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
        if name in keywords.setdefault(modern, {}):
            problem = f"repeats '{name}' of '{modern}'"
            raise schema_error(subschema.pointer, "dependencies", problem, "Keep one of the two")
        subschema.spellings[modern] = "dependencies"
        keywords[modern][name] = dependency


def _nullable(keywords: Keywords, subschema: Subschema) -> list[Note]:
    is_nullable = keywords.pop("nullable", False)
    if "type" in keywords:
        types = keywords["type"] if isinstance(keywords["type"], list) else [keywords["type"]]
        keywords["type"] = list(dict.fromkeys(types + ["null"] * is_nullable))
    may_refuse_null = None not in keywords.get("enum", [None]) or any(
        keyword in keywords for keyword in ("const", "$ref", "allOf", "anyOf", "oneOf")
    )
    detail = "It adds null to 'type', as OpenAPI says. The keywords beside it must allow null too."
    return [subschema.note("nullable", "narrowed", detail)] if is_nullable and may_refuse_null else []
