"""Finds the schemas whose references may lead different validators to different places."""

from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

_ROOT = "http://document/root.json"


def has_unclear_references(schema: Any, id_keyword: str) -> bool:
    """Whether two parts go by one name, or a `$recursiveRef` is not "#". No draft says what either means."""
    objects = list(_objects(schema, _ROOT, id_keyword))
    if not any("$ref" in each or "$dynamicRef" in each or "$recursiveRef" in each for each, _ in objects):
        return False
    names = Counter(
        (base, name) for each, base in objects for name in _names(each, id_keyword, each is schema)
    )
    return max(names.values()) > 1 or any(each.get("$recursiveRef", "#") != "#" for each, _ in objects)


def _objects(value: Any, base: str, id_keyword: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each with its base URI."""
    if isinstance(value, dict):
        if isinstance(identifier := value.get(id_keyword), str):
            base = urljoin(base, identifier.partition("#")[0].lower())
        yield value, base
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(inner, dict | list):
            yield from _objects(inner, base, id_keyword)


def _names(schema: dict[str, Any], id_keyword: str, is_root: bool) -> set[str]:
    """The fragments that lead to it from its base URI."""
    names = [schema.get("$anchor"), schema.get("$dynamicAnchor"), "" if is_root else None]
    if isinstance(identifier := schema.get(id_keyword), str):
        uri, _, fragment = identifier.partition("#")
        # Generators put each part's own pointer there, which names nothing.
        names += ["" if uri else None, None if fragment.startswith("/") else fragment]
    return {name for name in names if isinstance(name, str)}
