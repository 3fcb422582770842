"""Tidies how a document's subschemas are stacked on one value."""

from graphlib import CycleError, TopologicalSorter

from grammar_cache.errors import schema_error
from grammar_cache.schema.document import ALWAYS, Document, SchemaId, map_subschemas

MAX_COMPOSITION_DEPTH = 100


def require_well_founded(document: Document) -> None:
    """A value's schemas may not include themselves, and may be stacked only so high."""
    subschemas = document.subschemas
    parts = {number: [part for _, part in each.in_place()] for number, each in enumerate(subschemas)}
    try:
        order = list(TopologicalSorter(parts).static_order())
    except CycleError as error:
        loop = (subschemas[number] for number in error.args[1])
        pointer = next(each.pointer for each in loop if "$ref" in each.keywords)
        remedy = "Recurse only inside 'properties' or 'items'"
        raise schema_error(pointer, "$ref", "leads back to itself for the same value", remedy) from None
    heights: dict[SchemaId, int] = {}
    for number in order:
        heights[number] = 1 + max((heights[part] for part in parts[number]), default=0)
        if heights[number] > MAX_COMPOSITION_DEPTH:
            keyword, _ = max(subschemas[number].in_place(), key=lambda part: heights[part[1]])
            problem = f"starts a chain of schemas longer than the limit of {MAX_COMPOSITION_DEPTH}"
            remedy = "Refer to the last one directly"
            raise schema_error(subschemas[number].pointer, keyword, problem, remedy, "constraint_too_large")


def bypass_aliases(document: Document) -> None:
    """Replaces each lone `$ref` by its target, so that all uses of one definition are worked out once."""

    def target(number: SchemaId) -> SchemaId:
        while (keywords := document.subschemas[number].keywords).keys() == {"$ref"}:
            number = keywords["$ref"]
        return number if keywords else ALWAYS

    for subschema in document.subschemas:
        subschema.keywords = map_subschemas(subschema.keywords, target)
    document.root = target(document.root)
