"""Notes a `required` name that is a near miss of a property.

Such a schema is valid, and makes the model write a second key beside the one that was meant.
"""

from collections import defaultdict

from grammar_cache.schema.document import Document, SchemaId, Subschema
from grammar_cache.schema.near_misses import nearest

# For one document, so that thousands of names beside thousands of properties still compile in time.
_MAX_COMPARISONS = 20_000


def note_misspelt_required(document: Document) -> None:
    subschemas, comparisons = document.subschemas, 0
    undeclared = {
        number: names
        for number, each in enumerate(subschemas)
        if (names := set(each.keywords.get("required", ())).difference(each.keywords.get("properties", ())))
    }
    holders = _holders(subschemas) if undeclared else {}
    for number, names in undeclared.items():
        subschema = subschemas[number]
        beside = document.reached([number, *holders.get(number, ())], through=("$ref", "allOf"))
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
    """For each subschema, those that apply it to their own value."""
    holders = defaultdict(list)
    for number, each in enumerate(subschemas):
        for _, part in each.in_place():
            holders[part].append(number)
    return holders
