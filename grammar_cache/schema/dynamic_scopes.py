"""Resolves `$dynamicRef` and `$recursiveRef`, whose target depends on the path taken to them.

On each path the outermost anchor of a name wins. A subschema is read once for each binding of the names.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from grammar_cache.errors import ConstraintError

if TYPE_CHECKING:
    from referencing._core import Resolver

MAX_SCOPES = 256


@dataclass(frozen=True)
class Binding:
    name: str
    resource: str
    """The pointer of the schema resource (a subschema with an `$id`) that holds the anchor."""
    target: dict[str, Any] = field(compare=False)
    resolver: "Resolver[Any]" = field(compare=False)


Scope = frozenset[Binding]


def anchor_of(schema: Any) -> str | None:
    """`$recursiveAnchor` is an anchor with an empty name."""
    if not isinstance(schema, dict):
        return None
    name = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
    return name if isinstance(name, str) else None


class DynamicScopes:
    def __init__(self) -> None:
        self._anchors: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
        self._counts: Counter[str] = Counter()
        self._scopes: set[Scope] = set()

    def survey(self, schema: dict[str, Any], resource: str) -> None:
        if (name := anchor_of(schema)) is not None:
            self._anchors[resource].setdefault(name, schema)
            self._counts[name] += 1

    def entering(self, scope: Scope, resource: str, resolver: "Resolver[Any]") -> Scope:
        """The scope inside `resource`. A name with one anchor is the same on all paths, so is not bound."""
        bound = {binding.name for binding in scope}
        scope |= {
            Binding(name, resource, target, resolver)
            for name, target in self._anchors[resource].items()
            if name not in bound and self._counts[name] > 1
        }
        self._scopes.add(scope)
        if len(self._scopes) > MAX_SCOPES:
            message = f"The schema's dynamic anchors combine in more than {MAX_SCOPES} ways. Use '$ref'."
            raise ConstraintError(message, "constraint_too_complex")
        return scope
