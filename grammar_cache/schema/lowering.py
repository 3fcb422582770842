"""Lowers a JSON Schema to our grammar, and notes what the grammar does not hold exactly."""

from collections import deque

from grammar_cache.compiled import How, Note
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.builder import NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.assertions import term_of
from grammar_cache.schema.checks import Term, Valid
from grammar_cache.schema.containers import Containers, Field, OtherFields
from grammar_cache.schema.examples import Examples, NoExampleError, fractional_steps
from grammar_cache.schema.formats import FORMATS
from grammar_cache.schema.json_syntax import JsonSyntax
from grammar_cache.schema.keys import KeyClass, Layouts
from grammar_cache.schema.languages import language_of
from grammar_cache.schema.numbers import number_grammar
from grammar_cache.schema.reader import MAX_COUNT, read_schema
from grammar_cache.schema.shapes import (
    Array,
    Constants,
    Deferred,
    Number,
    Object,
    Open,
    Shape,
    String,
    owed_terms,
)
from grammar_cache.schema.validator import Validator

MAX_COUNTING_STATES = 20_000
_MAX_RECURSION = 30


class SchemaLowering:
    def __init__(self, builder: GrammarBuilder, schema: Schema) -> None:
        self._b = builder
        self._document = read_schema(schema.text)
        self._validator = Validator(self._document)
        self._algebra = Algebra(self._document, self._validator)
        self._layouts = Layouts(self._algebra, self._validator, schema.disable_additional_properties)
        self._examples = Examples(self._algebra, self._layouts, self._validator, builder.alphabet)
        self._syntax = JsonSyntax(builder, allow_whitespace=not schema.disable_any_whitespace)
        self._containers = Containers(builder, self._syntax)
        self._notes = dict.fromkeys(self._document.notes)
        self._terms: dict[Term, NodeId] = {}
        self._shapes: dict[Shape, NodeId] = {}
        self._lowering: set[Term] = set()
        self._postponed: deque[Term] = deque()
        self._without_example: dict[Shape, Note] = {}
        self.whole = Valid(self._validator, term_of(self._document.root))
        self.root = self._term(self.whole.term)
        while self._postponed:
            term = self._postponed.popleft()
            builder.define(self._terms[term], self._union(term))

    @property
    def notes(self) -> list[Note]:
        return list(self._notes)

    def unsatisfiable(self) -> ConstraintError:
        """Names the innermost value that must be there and cannot be."""
        satisfiable = self._b.satisfiable()
        path = [self.whole.term]
        while owed := [
            term
            for shape in self._algebra.shapes(path[-1])
            for term in owed_terms(shape)
            if term not in path and self._terms.get(term) not in satisfiable and self._keywords_of(term)
        ]:
            path.append(owed[0])
        for shape in self._algebra.shapes(path[-1]):
            if note := self._without_example.get(shape):
                return ConstraintError(
                    f"No value was found that meets '{note.keyword}' at {note.pointer} and the keywords "
                    "beside it. If there is one, add it as an 'anyOf' branch with 'const'.",
                    "unsatisfiable_constraint",
                )
        pointer, keywords = self._keywords_of(path[-1]) or ("", "false")
        return ConstraintError(
            f"The schema is unsatisfiable: no finite value meets {keywords} at {pointer or 'the root'}. "
            "Loosen one of them, or make the value optional.",
            "unsatisfiable_constraint",
        )

    def _keywords_of(self, term: Term) -> tuple[str, str] | None:
        for part in term:
            subschema = self._document.subschemas[max(part, ~part)]
            while subschema.keywords.keys() == {"$ref"}:
                subschema = self._document.subschemas[subschema.keywords["$ref"]]
            if subschema.pointer or subschema is self._document.subschemas[self._document.root]:
                names = (subschema.spellings.get(keyword, keyword) for keyword in subschema.keywords)
                return subschema.pointer, ", ".join(f"'{name}'" for name in names)
        return None

    def _term(self, term: Term) -> NodeId:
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
        shapes = self._algebra.shapes(term)
        # A closed object gets an undeclared key for a condition's sake only if no object can do without.
        strained = [shape for shape in shapes if isinstance(shape, Object) and self._has_unlisted_key(shape)]
        nodes = {shape: self._shape(shape) for shape in shapes if shape not in strained}
        if all(node == NOTHING for shape, node in nodes.items() if isinstance(shape, Object)):
            nodes |= {shape: self._shape(shape) for shape in strained}
        return self._b.alt(*nodes.values())

    def _has_unlisted_key(self, shape: Object) -> bool:
        return self._layouts.is_closed(shape) and not {*(shape.listed or ()), *shape.required} >= {
            *shape.implied
        }

    def _shape(self, shape: Shape) -> NodeId:
        if shape not in self._shapes:
            match shape:
                case Constants():
                    node = self._syntax.constants(list(shape.values.values()))
                case Number():
                    node = self._checked(number_grammar(self._b, shape), shape, shape.deferred)
                case String():
                    node = self._string(shape)
                case Array():
                    node = self._array(shape)
                case Object():
                    node = self._object(shape)
            self._shapes[shape] = node
        return self._shapes[shape]

    def _checked(self, body: NodeId, shape: Open, deferred: tuple[Deferred, ...]) -> NodeId:
        if not deferred or body == NOTHING:
            return body
        check = Valid(self._validator, tuple({each.part: None for each in deferred}), fractional_steps(shape))
        try:
            witness = self._syntax.written(self._examples.of_shape(shape, check))
        except NoExampleError:
            detail = "No value was found for one branch, so that branch is never generated."
            self._without_example[shape] = self._note(deferred[0], "narrowed", detail)
            return NOTHING
        for each in deferred:
            self._note(each, "checked", "It is tested while the answer is decoded.")
            if check.steps and each.keyword == "multipleOf":
                self._note(each, "narrowed", "Multiples that fail when doubles are divided are left out.")
        return self._b.checked(body, check, witness)

    def _note(self, origin: Deferred, how: How, detail: str) -> Note:
        note = self._document.subschemas[max(origin.part, ~origin.part)].note(origin.keyword, how, detail)
        self._notes[note] = None
        return note

    def _string(self, shape: String) -> NodeId:
        for kind, name, origin in shape.rules:
            if kind == "format" and origin.part < 0:
                self._note(origin, "narrowed", "Texts that only resemble the format are avoided too.")
            elif kind == "format" and FORMATS[name].left_out:
                self._note(origin, "narrowed", f"Never generated: {FORMATS[name].left_out}.")
        language = language_of(shape)
        return self._checked(self._syntax.string(language), shape, language.deferred)

    def _array(self, shape: Array) -> NodeId:
        most, deferred = shape.max, shape.deferred
        unique = shape.unique if most is None or most > 1 else None
        if unique:
            self._note(unique, "checked", "It is tested while the answer is decoded.")
            deferred += (unique,) * (shape.min > 1)
            match self._algebra.shapes(shape.items):
                case [Constants(values)]:
                    most = min(len(shape.prefix) + len(values), MAX_COUNT if most is None else most)
        if most is not None and most < shape.min:
            return NOTHING
        prefix = [self._term(term) for term in shape.prefix[:most]]
        body = self._containers.array(prefix, self._term(shape.items), shape.min, most, bool(unique))
        return self._checked(body, shape, deferred)

    def _object(self, shape: Object) -> NodeId:
        layout = self._layouts.of(shape)
        if layout is None:
            return NOTHING
        fields = [Field(key, self._term(term), required) for key, term, required in layout.members]
        others = [other for each in layout.others if (other := self._other_fields(each, layout.declared))]
        required = sum(field.required for field in fields)
        least = shape.min if shape.min > required else 0
        most = shape.max if others or (shape.max or 0) < len(fields) else None
        deferred = shape.deferred + layout.deferred
        if len(fields) * min(len(fields), least if most is None else most) > MAX_COUNTING_STATES:
            least, most, deferred = 0, None, deferred + shape.counted_by
        elif others and least > required + 1:  # the keys that are owed must differ, which takes an example
            deferred += shape.counted_by
        return self._checked(
            self._containers.object(fields, others, layout.declared, least, most), shape, deferred
        )

    def _other_fields(self, key_class: KeyClass, declared: frozenset[str]) -> OtherFields | None:
        keys = key_class.keys
        try:
            example = self._syntax.written(self._examples.key(keys, declared))
        except NoExampleError:
            return None
        key = self._syntax.string(keys)
        if keys.deferred:
            for each in keys.deferred:
                self._note(each, "checked", "It is tested while the answer is decoded.")
            key = self._b.checked(
                key, Valid(self._validator, tuple(each.part for each in keys.deferred)), example
            )
        return OtherFields(key, example, self._term(key_class.term))
