"""Proves that shapes hold no value. The prover may miss an empty shape, but is never wrong about one."""

from collections.abc import Callable, Sequence

from grammar_cache.schema.document import Term
from grammar_cache.schema.shapes import Constants, Object, Shape, String, required_terms, value_term
from grammar_cache.schema.string_language import is_surely_empty

MAX_DEPTH = 12


class StillExpandingError(Exception):
    """A proof needs the shapes of a subschema that is still being expanded."""


class Prover:
    def __init__(self, shapes_of: Callable[[Term], Sequence[Shape]]) -> None:
        self._shapes_of = shapes_of
        self._proven: dict[Term, bool] = {(): False}
        self._depth = 0

    def possible(self, shapes: Sequence[Shape]) -> list[Shape]:
        """The shapes that cannot be proven empty."""
        return [shape for shape in shapes if not self._is_empty(shape)]

    def tag_of(self, objects: list[Object]) -> str | None:
        """A key whose value tells all the objects apart, found in linear time without comparing pairs."""
        for key in _always_written(objects[0]) if objects else ():
            values = [self._tag_values(shape, key) for shape in objects]
            if all(values) and len(set().union(*values)) == sum(map(len, values)):
                return key
        return None

    def _tag_values(self, shape: Object, key: str) -> set[object]:
        match self._expansion(value_term(shape, key)) if key in _always_written(shape) else None:
            case [Constants(values)]:
                return set(values)
        return set()

    def _is_empty(self, shape: Shape) -> bool:
        if isinstance(shape, String):
            return len(shape.rules) > 1 and is_surely_empty(shape.rules)
        if isinstance(shape, Object) and shape.max is not None and len(shape.mandatory) > shape.max:
            return True
        return any(map(self._is_empty_term, required_terms(shape)))

    def _is_empty_term(self, term: Term) -> bool:
        if term not in self._proven and self._depth < MAX_DEPTH:
            self._proven[term] = False
            self._depth += 1
            shapes = self._expansion(term)
            self._proven[term] = shapes is not None and all(map(self._is_empty, shapes))
            self._depth -= 1
        return self._proven.get(term, False)

    def _expansion(self, term: Term) -> Sequence[Shape] | None:
        try:
            return self._shapes_of(term)
        except StillExpandingError:
            return None


def _always_written(shape: Object) -> tuple[str, ...]:
    return (*(tag.key for tag in shape.tags), *shape.mandatory)
