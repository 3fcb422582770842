"""Lowers a JSON Schema to our grammar, with a note for each keyword that is not enforced exactly.

This is the folder's entry point. `reader.py` parses the schema into a `Document`, and `algebra.py` expands
its subschemas into the shapes of `shapes.py`. Each shape becomes grammar nodes here, with the help of
`numbers.py`, `json_syntax.py` and `containers.py`. A keyword that the grammar cannot enforce is deferred to a
check (`checks.py`), which needs a valid example (`examples.py`).
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from grammar_cache.compiled import How, Note
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError, join_pointer
from grammar_cache.grammar.builder import NOTHING, GrammarBuilder
from grammar_cache.grammar.grammar import Grammar
from grammar_cache.grammar.nodes import Checked, LastCheck, Narrowed, NodeId, QuotedReading
from grammar_cache.schema import x_quote
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.checks import ToJson, Valid
from grammar_cache.schema.containers import Containers, Contents, Field, OtherFields
from grammar_cache.schema.document import Term, term_of
from grammar_cache.schema.examples import Examples, NoExampleError
from grammar_cache.schema.formats import FORMATS
from grammar_cache.schema.json_syntax import JsonSyntax
from grammar_cache.schema.last_check import original_schema_check
from grammar_cache.schema.numbers import Numerals
from grammar_cache.schema.object_layout import Layout, Layouts
from grammar_cache.schema.reader import MAX_COUNT, read_schema
from grammar_cache.schema.shapes import (
    Array,
    Constants,
    Deferred,
    Number,
    Object,
    Shape,
    String,
    TypedShape,
    product,
)
from grammar_cache.schema.string_language import StringLanguage, language_of
from grammar_cache.schema.unsatisfiable import Diagnosis, Pruning
from grammar_cache.schema.validator import Validator

_MAX_RECURSION = 30
_WHILE_DECODING = "It is tested while the answer is decoded."


class Spelling(Protocol):
    """How a checked value is written as text, and how that text is converted to JSON."""

    to_json: ToJson

    def written(self, value: Any) -> str: ...


class SchemaLowering:
    def __init__(
        self,
        builder: GrammarBuilder,
        schema: Schema,
        syntax: JsonSyntax | None = None,
        strings: Grammar | None = None,
    ) -> None:
        """With `strings`, each string value is a sentence of that grammar, whatever the schema says."""
        self._b = builder
        self._strings = strings
        self._objects_only = schema.objects_only
        self._document = read_schema(schema.text, is_signature=schema.objects_only)
        self._validator = Validator(self._document)
        self._algebra = Algebra(self._document, self._validator)
        self._layouts = Layouts(self._algebra, self._validator, schema.disable_additional_properties)
        self._examples = Examples(self._algebra, self._layouts, self._validator, builder.alphabet)
        self._syntax = syntax or JsonSyntax(builder, allow_whitespace=not schema.disable_any_whitespace)
        self._containers = Containers(builder, self._syntax, schema.key_order)
        self._numerals = Numerals(builder)
        self._notes = dict.fromkeys(self._document.notes)
        self._terms: dict[Term, NodeId] = {}
        self._shapes: dict[Shape, NodeId] = {}
        self._lowering: set[Term] = set()
        self._postponed: deque[Term] = deque()
        self._without_example: dict[Shape, Note] = {}
        self._whole = term_of(self._document.root)
        self.root = self._root()
        while self._postponed:
            term = self._postponed.popleft()
            builder.define(self._terms[term], self._union(term))
        self.last_check: LastCheck = original_schema_check(schema.text, self._document) or Valid(
            self._validator, self._whole
        )

    def notes(self, is_satisfiable: Callable[[NodeId], bool]) -> list[Note]:
        impossible = {shape for shape, node in self._shapes.items() if not is_satisfiable(node)}
        impossible.difference_update(self._without_example)  # these have notes of their own
        pruning = Pruning(self._document, self._algebra, self._layouts, self._examples.offered, impossible)
        return [*self._notes, *pruning.notes(dict.fromkeys([self._whole, *self._terms]))]

    def unsatisfiable(self) -> ConstraintError:
        shapes = self._algebra.shapes(self._whole)
        if self._objects_only and shapes and not any(isinstance(shape, Object) for shape in shapes):
            return ConstraintError(
                "The schema allows no object, which a tool's arguments are. Put it under 'properties'.",
                "unsatisfiable_constraint",
            )
        satisfiable = self._b.satisfiable()
        impossible = {term for term, node in self._terms.items() if node not in satisfiable}
        diagnosis = Diagnosis(self._document, self._algebra, impossible, self._without_example)
        return diagnosis.error(self._whole)

    def _root(self) -> NodeId:
        return self._any_of(self._objects()) if self._objects_only else self._term(self._whole)

    def _term(self, term: Term) -> NodeId:
        """The node for `term`. A recursive or deeply nested term is declared now and defined later."""
        if term in self._terms:
            return self._terms[term]
        if term in self._lowering:
            return self._terms.setdefault(term, self._b.declare())
        if len(self._lowering) > _MAX_RECURSION:
            self._postponed.append(term)
            return self._terms.setdefault(term, self._b.declare())
        self._lowering.add(term)
        node = self._union(term)
        self._lowering.remove(term)
        if term in self._terms:
            self._b.define(self._terms[term], node)
        return self._terms.setdefault(term, node)

    def _union(self, term: Term) -> NodeId:
        return self._any_of(self._examples.offered(term))

    def _objects(self) -> list[Shape]:
        """The root's shapes that are objects, constant objects included."""
        shapes = self._examples.offered(self._whole)
        constants = product([shape for shape in shapes if isinstance(shape, Constants)], [Object()])
        return [*(shape for shape in shapes if isinstance(shape, Object)), *constants]

    def _any_of(self, shapes: Sequence[Shape]) -> NodeId:
        options = []
        unions: dict[str, list[tuple[list[Any], Contents]]] = {}
        for shape in shapes:
            if isinstance(shape, Object) and (branch := self._named_branch(shape)):
                unions.setdefault(shape.tags[0].key, []).append(branch)
            else:
                options.append(self._shape(shape))
        return self._b.alt(*options, *(self._containers.union(*each) for each in unions.items()))

    def _named_branch(self, shape: Object) -> tuple[list[Any], Contents] | None:
        """The values of the discriminator and the contents, if the object needs no check of its own."""
        if not shape.tags or not (layout := self._layouts.of(shape)):
            return None
        contents, deferred = self._contents(shape, layout, self._syntax, self._term)
        match self._algebra.shapes(layout.members[0].term):
            case [Constants(tags)] if not deferred and all(
                isinstance(tag, str | float | int) for tag in tags.values()
            ):
                return list(tags.values()), contents
        return None

    def _shape(self, shape: Shape) -> NodeId:
        if shape not in self._shapes:
            match shape:
                case Constants():
                    node = self._containers.constants(list(shape.values.values()))
                case Number():
                    node = self._number(shape)
                case String():
                    node = self._string(shape)
                case Array():
                    node = self._array(shape)
                case Object():
                    node = self._object(shape)
            self._shapes[shape] = node
        return self._shapes[shape]

    def _checked(
        self, body: NodeId, shape: TypedShape, deferred: tuple[Deferred, ...], spelling: Spelling
    ) -> NodeId:
        """Wraps `body` in a check of the deferred keywords. A shape with no valid example is dropped."""
        if not deferred or body == NOTHING:
            return body
        try:
            witness = spelling.written(self._examples.of_shape(shape, _parts(deferred)))
        except NoExampleError:
            detail = "No value was found for one branch, so that branch is never generated."
            self._without_example[shape] = self._note(deferred[0], "narrowed", detail)
            return NOTHING
        for each in deferred:
            self._note(each, "checked", _WHILE_DECODING)
        return self._b.wrap(
            Checked(body, Valid(self._validator, _parts(deferred), spelling.to_json), witness)
        )

    def _note(self, origin: Deferred, how: How, detail: str) -> Note:
        note = self._document.subschema_of(origin.part).note(origin.keyword, how, detail)
        self._notes[note] = None
        return note

    def _number(self, shape: Number) -> NodeId:
        number = self._checked(self._numerals.of(shape), shape, shape.deferred, self._syntax)
        if shape.quoted_by is None:
            return number
        return self._b.wrap(QuotedReading(number, "number", self._quote_pointer(shape.quoted_by)))

    def _quote_pointer(self, schema_id: int) -> str:
        return join_pointer(self._document.subschemas[schema_id].pointer, x_quote.KEYWORD)

    def _string(self, shape: String) -> NodeId:
        language = self._language(shape)
        string = self._syntax.string(language)
        for kind, name, origin in shape.rules:
            if kind == "format" and origin.part < 0:
                self._note(origin, "narrowed", "Texts that only resemble the format are avoided too.")
            elif kind == "format" and FORMATS[name].left_out:
                self._note(origin, "narrowed", f"Never generated: {FORMATS[name].left_out}.")
                string = self._b.wrap(Narrowed(string, FORMATS[name].left_out_prefix))
            if kind == "format" and origin.part >= 0 and FORMATS[name].widened:
                self._note(origin, "interpreted", FORMATS[name].widened)
        return self._checked(string, shape, language.deferred, self._syntax)

    def _language(self, shape: String) -> StringLanguage:
        if self._strings:
            return StringLanguage(grammar=self._strings)
        if shape.quoted_by is None:
            return language_of(shape)
        is_date = any(rule[:2] == ("format", "date") and rule.origin.part >= 0 for rule in shape.rules)
        return replace(language_of(shape), quoted_at=self._quote_pointer(shape.quoted_by), is_date=is_date)

    def _array(self, shape: Array) -> NodeId:
        most, deferred = shape.max, shape.deferred
        unique = shape.unique if most is None or most > 1 else None
        if unique:
            self._note(unique, "checked", _WHILE_DECODING)
            # Items are checked one by one, but an ending needs an example if several must differ.
            deferred += (unique,) * (shape.min > 1)
            match self._algebra.shapes(shape.items):
                case [Constants(values)]:
                    most = min(len(shape.prefix) + len(values), MAX_COUNT if most is None else most)
        if most is not None and most < shape.min:
            return NOTHING
        items = [*shape.prefix[:most], shape.items]
        *prefix, rest = (self._b.alt(*map(self._term, shape.variants(item))) for item in items)
        body = self._containers.array(prefix, rest, shape.min, most, bool(unique))
        return self._checked(body, shape, deferred, self._syntax)

    def _object(self, shape: Object) -> NodeId:
        layout = self._layouts.of(shape)
        if layout is None:
            return NOTHING
        contents, deferred = self._contents(shape, layout, self._syntax, self._term)
        return self._checked(self._containers.object(contents), shape, deferred, self._syntax)

    def _contents(
        self, shape: Object, layout: Layout, syntax: JsonSyntax, value_of: Callable[[Term], NodeId]
    ) -> tuple[Contents, tuple[Deferred, ...]]:
        """An object's members, and the keywords that must be checked on the whole object."""
        for tag in shape.tags:
            self._note(tag.origin, "narrowed", f"The key {tag.key!r} is always written, and first.")
        always = set(shape.required)
        fields = [
            Field(key, value_of(term), required, key not in always) for key, term, required in layout.members
        ]
        others = tuple(
            OtherFields(*key, value_of(term))
            for keys, term in layout.others
            if (key := self._other_key(keys, layout.declared, syntax))
        )
        deferred = shape.deferred + layout.deferred
        # `minProperties` may need several distinct undeclared keys. Only an example shows that they exist.
        if others and shape.min > sum(field.required for field in fields) + 1:
            deferred += shape.counted_by
        return Contents(fields, others, layout.declared, shape.min, shape.max, layout.leading), deferred

    def _other_key(
        self, keys: StringLanguage, declared: frozenset[str], syntax: JsonSyntax
    ) -> tuple[NodeId, str] | None:
        """The grammar of an undeclared key, and an example of one. None if no example was found."""
        found = self._examples.key(keys, declared)
        if found is None:
            return None
        key, example = syntax.any_key(keys), syntax.key(found)
        if keys.deferred:
            for each in keys.deferred:
                self._note(each, "checked", _WHILE_DECODING)
            check = Valid(self._validator, _parts(keys.deferred), syntax.key_to_json)
            key = self._b.wrap(Checked(key, check, example))
        return key, example


def _parts(deferred: tuple[Deferred, ...]) -> Term:
    return tuple({each.part: None for each in deferred})
