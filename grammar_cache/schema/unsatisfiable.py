"""Explains what no value satisfies: an error for a whole schema, or a note for an optional part."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grammar_cache.compiled import Note
from grammar_cache.errors import ConstraintError, join_pointer
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.document import ALWAYS, HOLDS_SUBSCHEMAS, NEVER, Document, SchemaId, Term
from grammar_cache.schema.object_layout import Layouts
from grammar_cache.schema.shapes import (
    Array,
    Constants,
    KeyRule,
    Object,
    Shape,
    TypedShape,
    all_joined,
    intersect,
    required_terms,
)

_CODE = "unsatisfiable_constraint"


MAX_COMPARISONS = 32
"""The limit for one branch, so that a long union takes linear time."""


@dataclass
class Diagnosis:
    """Builds the error for a schema that no value satisfies."""

    document: Document
    algebra: Algebra
    impossible: set[Term]
    without_example: Mapping[Shape, Note]

    def error(self, root: Term) -> ConstraintError:
        """The error names the innermost value that is required and yet unsatisfiable."""
        if NEVER in root:
            return _unsatisfiable("it is 'false'", "Use a schema that allows some value")
        path = [root]
        while cause := next(self._causes(path[-1]), None):
            name, term = cause
            if NEVER in term or term in path:
                problem = "is forbidden too" if NEVER in term else "nests without end"
                owner = self._keywords(path[-1])
                return _unsatisfiable(
                    f"{name} must be there under {owner}, and {problem}", "Make it optional"
                )
            path.append(term)
        for shape in self.algebra.shapes(path[-1]):
            if note := self.without_example.get(shape):
                return ConstraintError(
                    f"No value was found that meets '{note.keyword}' at {note.pointer} and the keywords "
                    "beside it. Lower any very large count, or offer a value by 'anyOf' and 'const'.",
                    _CODE,
                )
        return _unsatisfiable(
            f"no value meets {self._keywords(path[-1])}", "Loosen one of them, or make the value optional"
        )

    def _causes(self, term: Term) -> Iterator[tuple[str, Term]]:
        """The unsatisfiable terms that `term` requires, each with a label for the error message."""
        for part in term:
            for keyword, inner in self.document.subschemas[part].in_place() if part >= 0 else ():
                if keyword in ("$ref", "allOf") and inner != NEVER and not self.algebra.shapes((inner,)):
                    yield "the value", (inner,)
        for shape in self.algebra.shapes(term):
            for index, required in enumerate(required_terms(shape)):
                if required in self.impossible or not self.algebra.shapes(required):
                    yield (
                        f"key {shape.mandatory[index]!r}" if isinstance(shape, Object) else f"item {index}",
                        required,
                    )

    def _keywords(self, term: Term) -> str:
        def listed(part: int) -> str:
            subschema = self.document.subschema_of(part)
            names = ", ".join(f"'{subschema.spellings.get(name, name)}'" for name in subschema.keywords)
            return f"{'the opposite of ' * (part < 0)}{names} at {subschema.pointer or 'the root'}"

        return " and ".join(map(listed, term))


def _unsatisfiable(cause: str, remedy: str) -> ConstraintError:
    return ConstraintError(f"The schema is unsatisfiable: {cause}. {remedy}.", _CODE)


class _Part(NamedTuple):
    """A property, item or branch, by the subschema and the keyword that hold it."""

    holder: SchemaId
    keyword: str
    step: str | int | None = None


class Pruning:
    """Notes the optional parts of a schema that no value can fill, so that none is dropped silently.

    A part may be used in many places, and is reported only if it can be filled in none. Where that is costly
    to decide, the part counts as filled.
    """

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
        """A note for each part that is never generated. `terms` has the term of every value in the answer."""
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
        # A subschema under `if` or `not` is a condition, and is not meant to be filled.
        wanted = self._document.reached([self._document.root], through=HOLDS_SUBSCHEMAS - {"if", "not"})
        return [self._note(part) for part in pruned if part.holder in wanted]

    def _possible(self, term: Term) -> list[Shape]:
        return [shape for shape in self._offered(term) if shape not in self._impossible]

    def _is_forbidden_on_purpose(self, term: Term) -> bool:
        """Whether a condition or `false` forbids the value. Some generators write `{"not": {}}` for that."""
        return any(part < 0 or self._document.subschemas[part].keywords == {"not": ALWAYS} for part in term)

    def _record(self, part: _Part, is_filled: bool) -> None:
        self._is_filled[part] = is_filled or self._is_filled.get(part, False)

    def _look_at_properties(self, shape: Object) -> None:
        layout = self._layouts.of(shape)
        filled = {each.key for each in layout.members if self._possible(each.term)} if layout else set()
        for rule in shape.rules:
            if rule.origin and rule.origin.keyword != "unevaluatedProperties":
                for key in rule.named:
                    if key in filled or not self._is_forbidden_on_purpose(_declared_term(shape, key)):
                        self._record(_Part(rule.origin.part, "properties", key), key in filled)

    def _look_at_items(self, shape: Array) -> None:
        for term in [*shape.prefix, shape.items][: shape.max]:
            if not self._is_forbidden_on_purpose(term):
                is_filled = bool(self._possible(term))
                for part in term:
                    self._is_item_filled[part] = is_filled or self._is_item_filled.get(part, False)

    def _pruned_items(self) -> Iterator[_Part]:
        """An `Array` does not record the subschemas that it came from, so search for the unfilled items."""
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
                    if not self._is_forbidden_on_purpose((branch,)):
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
    """The final shapes of a value. A branch survives if one of them lies within a shape of the branch."""

    def __init__(self, document: Document, shapes: list[Shape]) -> None:
        self._shapes = set(shapes)
        self._constants = Constants({})
        self._alike: dict[type | KeyRule, list[TypedShape]] = defaultdict(list)
        self._checked: set[type] = set()
        """The types whose branches are deferred to a check, so that the shapes say nothing about them."""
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


def _declared_term(shape: Object, key: str) -> Term:
    return all_joined(rule.named.get(key, ()) for rule in shape.rules)


def _traits(shape: TypedShape) -> list[type | KeyRule]:
    """The features that a shape keeps through any intersection."""
    return [type(shape), *(shape.rules if isinstance(shape, Object) else ())]
