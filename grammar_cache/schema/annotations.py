"""Says why a keyword asserts nothing, so that none is dropped in silence."""

from typing import Any

from grammar_cache.schema.drafts import ASSERTIONS, Draft
from grammar_cache.schema.formats import FORMATS
from grammar_cache.schema.mistakes import keyword_meant
from grammar_cache.schema.near_misses import nearest

_NEEDS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
_FLAG_NEEDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def why_not_asserted(keyword: str, schema: dict[str, Any], draft: Draft) -> str | None:
    """None if the keyword does assert something here."""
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
