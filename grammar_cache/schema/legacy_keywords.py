"""Rewrites the keywords of older drafts as 2020-12 spells them."""

from typing import Any

from grammar_cache.compiled import Note
from grammar_cache.errors import schema_error
from grammar_cache.schema.document import Subschema
from grammar_cache.schema.keywords import Draft

Keywords = dict[str, Any]


def modernise(keywords: Keywords, subschema: Subschema, draft: Draft) -> list[Note]:
    """Rewrites `keywords` in place, and records their old names in `subschema.spellings`."""
    notes = [
        subschema.note(
            keyword, "interpreted", f"In {draft.name} it has another form. It is read as in draft 4."
        )
        for keyword, value in keywords.items()
        if _is_outdated(keyword, value, draft)
    ]
    _exclusive_flags(keywords)
    _array_items(keywords, subschema)
    _dependencies(keywords, subschema)
    _type_list(keywords)
    return notes


def _is_outdated(keyword: str, value: Any, draft: Draft) -> bool:
    if keyword in ("exclusiveMinimum", "exclusiveMaximum"):
        return isinstance(value, bool) and not draft.has_exclusive_flags
    return keyword == "items" and isinstance(value, list) and not draft.has_array_items


def _exclusive_flags(keywords: Keywords) -> None:
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(keywords.get(exclusive), bool) and keywords.pop(exclusive):
            keywords[exclusive] = keywords.pop(bound)


def _array_items(keywords: Keywords, subschema: Subschema) -> None:
    if not isinstance(keywords.get("items"), list):
        return
    if "prefixItems" in keywords:
        raise schema_error(
            subschema.pointer, "items", "is a list", "Beside 'prefixItems', make it one schema"
        )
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


def _type_list(keywords: Keywords) -> None:
    if "type" in keywords:
        types = keywords["type"]
        keywords["type"] = list(dict.fromkeys(types)) if isinstance(types, list) else [types]
