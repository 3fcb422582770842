"""Where `x-quote` is allowed. Validators ignore it, so it is refused wherever a check would enforce it."""

from collections.abc import Iterable

from grammar_cache.errors import schema_error
from grammar_cache.schema.document import HOLDS_SUBSCHEMAS, Document, SchemaId

KEYWORD = "x-quote"
WITH_CONSTANTS = "applies to a value of 'enum' or 'const'"
IN_A_CHECK = "stands in branches that are too many to spell out"
_MAY_BE_CHECKED = "not if contains propertyNames patternProperties unevaluatedItems unevaluatedProperties"


def note_quotes(document: Document) -> None:
    """Notes each `x-quote`, and refuses one under a keyword that may be deferred to a check."""
    if not (quoting := [each for each in document.subschemas if each.keywords.get(KEYWORD)]):
        return
    document.has_quotes = True
    detail = (
        "The value will be copied from the request's text. "
        "A check has no such text, so it accepts any value of this type."
    )
    document.notes += (each.note(KEYWORD, "interpreted", detail) for each in quoting)
    for keyword in _MAY_BE_CHECKED.split():
        held = [part for each in document.subschemas for _, part in each.held([keyword])]
        refuse_quotes(document, held, f"stands under '{keyword}'")
    listing = [i for i, each in enumerate(document.subschemas) if each.keywords.keys() & {"enum", "const"}]
    refuse_quotes(document, listing, WITH_CONSTANTS)


def refuse_quotes(document: Document, within: Iterable[SchemaId], problem: str) -> None:
    for schema_id in sorted(document.reached(within, HOLDS_SUBSCHEMAS)) if document.has_quotes else ():
        if (subschema := document.subschemas[schema_id]).keywords.get(KEYWORD):
            remedy = "Put it on a plain string or number under 'properties' or 'items'"
            raise schema_error(subschema.pointer, KEYWORD, f"{problem}, where it cannot be kept", remedy)
