"""Reads OpenAPI's `discriminator`: the key that tells a union's branches apart, and what it calls each."""

from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from grammar_cache.errors import join_pointer
from grammar_cache.schema.document import ALWAYS, Discriminator, Document, SchemaId, Subschema


def read_discriminator(
    document: Document, pointer: str, written: Any, keywords: dict[str, Any]
) -> Discriminator | None:
    """`keywords` still hold their subschemas as the caller wrote them."""
    branches = keywords.get("oneOf") or keywords.get("anyOf")
    fields = written if isinstance(written, dict) else {"propertyName": written}
    key, mapping = fields.get("propertyName"), fields.get("mapping")
    if not (branches and isinstance(key, str)):
        return None
    names_by_target = defaultdict(list)
    for name, target in mapping.items() if isinstance(mapping, dict) else ():
        if isinstance(target, str):
            names_by_target[target].append(name)

    def names_of(branch: Any) -> SchemaId:
        reference = branch.get("$ref") if isinstance(branch, dict) else None
        if not isinstance(reference, str):
            return ALWAYS
        # A mapping may point at a schema by its bare name.
        own_name = _last_step(reference)
        names = [*names_by_target[reference], *names_by_target[own_name]] or [own_name]
        return document.add(Subschema(join_pointer(pointer, "discriminator"), {"enum": names}))

    return Discriminator(key, tuple(map(names_of, branches)))


def _last_step(reference: str) -> str:
    return unquote(reference).rpartition("/")[2].removeprefix("#").replace("~1", "/").replace("~0", "~")
