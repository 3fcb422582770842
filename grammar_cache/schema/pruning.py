"""Finds the optional parts of a schema that nothing can fill, so that none is pruned in silence.

A part may be used in many places, and is reported only if it is filled in none. Where that cannot be told
cheaply, it counts as filled.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from grammar_cache.compiled import Note
from grammar_cache.errors import join_pointer
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.checks import Term
from grammar_cache.schema.document import ALWAYS, HOLDS_SUBSCHEMAS, Document, SchemaId
from grammar_cache.schema.keys import Layouts
from grammar_cache.schema.shapes import Array, Constants, KeyRule, Object, Open, Shape, all_joined, intersect

MAX_COMPARISONS = 32
"""For one branch, so that a long union takes linear time."""


class _Part(NamedTuple):
    holder: SchemaId
    keyword: str
    step: str | int | None = None


class Pruning:
    def __init__(
        self,
        document: Document,
        algebra: Algebra,
        layouts: Layouts,
        offered: Callable[[Term], Sequence[Shape]],
        impossible: Container[Shape],
    ) -> None:
        self._document = document
        self._algebra = algebra
        self._layouts = layouts
        self._offered = offered
        self._impossible = impossible
        self._is_filled: dict[_Part, bool] = {}
        self._is_item_filled: dict[SchemaId, bool] = {}

    def notes(self, terms: Iterable[Term]) -> list[Note]:
        """`terms` are those of every value in the answer."""
        for term in terms:
            if shapes := self._possible(term):
                self._look_at_branches(term, shapes)
            for shape in shapes:
                if isinstance(shape, Object):
                    self._look_at_properties(shape)
                elif isinstance(shape, Array):
                    self._look_at_items(shape)
        pruned = [part for part, is_filled in self._is_filled.items() if not is_filled]
        pruned += self._pruned_items()
        if not pruned:
            return []
        # What stands under `if` or `not` is a test, and is not meant to be filled.
        wanted = self._document.reached([self._document.root], through=HOLDS_SUBSCHEMAS - {"if", "not"})
        return [self._note(part) for part in pruned if part.holder in wanted]

    def _possible(self, term: Term) -> list[Shape]:
        return [shape for shape in self._offered(term) if shape not in self._impossible]

    def _is_barred_on_purpose(self, term: Term) -> bool:
        """By a condition, by `false`, or by `{"not": {}}`, which is how some generators write it."""
        return any(part < 0 or self._document.subschemas[part].keywords == {"not": ALWAYS} for part in term)

    def _record(self, part: _Part, is_filled: bool) -> None:
        self._is_filled[part] = is_filled or self._is_filled.get(part, False)

    def _look_at_properties(self, shape: Object) -> None:
        layout = self._layouts.of(shape)
        filled = {each.key for each in layout.members if self._possible(each.term)} if layout else set()
        for rule in shape.rules:
            if rule.origin and rule.origin.keyword != "unevaluatedProperties":
                for key in rule.named:
                    if key in filled or not self._is_barred_on_purpose(_said_by_name(shape, key)):
                        self._record(_Part(rule.origin.part, "properties", key), key in filled)

    def _look_at_items(self, shape: Array) -> None:
        for term in [*shape.prefix, shape.items][: shape.max]:
            if not self._is_barred_on_purpose(term):
                is_filled = bool(self._possible(term))
                for part in term:
                    self._is_item_filled[part] = is_filled or self._is_item_filled.get(part, False)

    def _pruned_items(self) -> Iterator[_Part]:
        """An array's shape does not say which subschemas it came from, so they are found by their items."""
        unfilled = {part for part, is_filled in self._is_item_filled.items() if not is_filled}
        for holder, subschema in enumerate(self._document.subschemas if unfilled else ()):
            if subschema.keywords.get("items") in unfilled:
                yield _Part(holder, "items")
            for index, part in enumerate(subschema.keywords.get("prefixItems", ())):
                if part in unfilled:
                    yield _Part(holder, "prefixItems", index)

    def _look_at_branches(self, term: Term, shapes: list[Shape]) -> None:
        pending = [part for part in term if part >= 0]
        seen, survivors = set(pending), None
        while pending:
            holder = pending.pop()
            keywords = self._document.subschemas[holder].keywords
            applied = [*keywords.get("allOf", ()), keywords.get("$ref", ALWAYS)]
            for keyword in ("anyOf", "oneOf"):
                for index, branch in enumerate(keywords.get(keyword, ())):
                    if not self._is_barred_on_purpose((branch,)):
                        survivors = survivors or _Survivors(self._document, shapes)
                        is_filled = self._is_branch_filled(branch, survivors)
                        self._record(_Part(holder, keyword, index), is_filled)
                        applied += [branch] * is_filled
            pending += set(applied) - seen
            seen.update(applied)

    def _is_branch_filled(self, branch: SchemaId, survivors: "_Survivors") -> bool:
        shapes = self._algebra.shapes((branch,))
        return any(shape not in self._impossible and survivors.may_come_from(shape) for shape in shapes)

    def _note(self, part: _Part) -> Note:
        detail = "Nothing can fill this part, so it is never generated. Look for keywords that conflict."
        note = self._document.subschemas[part.holder].note(part.keyword, "narrowed", detail)
        if part.step is None or note.keyword == "nullable":
            return note
        return Note(join_pointer(note.pointer, part.step), note.keyword, note.how, note.detail)


class _Survivors:
    """The shapes that a value can take. One that came from a branch lies within a shape of that branch."""

    def __init__(self, document: Document, shapes: list[Shape]) -> None:
        self._shapes = set(shapes)
        self._constants = Constants({})
        self._alike: dict[type | KeyRule, list[Open]] = defaultdict(list)
        self._checked: set[type] = set()
        """The types for which a check chooses among branches, which then leave no trace."""
        for shape in shapes:
            if isinstance(shape, Constants):
                self._constants = shape
                continue
            for trait in _traits(shape):
                self._alike[trait].append(shape)
            if any(any(document.subschema_of(each.part).in_place()) for each in shape.deferred):
                self._checked.add(type(shape))

    def may_come_from(self, source: Shape) -> bool:
        if isinstance(source, Constants):
            return bool(self._checked) or not self._constants.values.keys().isdisjoint(source.values.keys())
        if source in self._shapes or type(source) in self._checked:
            return True
        alike = min((self._alike[trait] for trait in _traits(source)), key=len)
        return (
            len(alike) > MAX_COMPARISONS
            or any(intersect(shape, source) == shape for shape in alike)
            or intersect(self._constants, source) is not None
        )


def _said_by_name(shape: Object, key: str) -> Term:
    return all_joined(rule.named.get(key, ()) for rule in shape.rules)


def _traits(shape: Open) -> list[type | KeyRule]:
    """What a shape passes on to every shape that is made from it."""
    return [type(shape), *(shape.rules if isinstance(shape, Object) else ())]
