"""Lowers a tool's schema in the model's notation for arguments. The set of valid values is unchanged."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, cast

from grammar_cache.arguments.literal_reader import LiteralReader
from grammar_cache.arguments.literal_syntax import LiteralSyntax
from grammar_cache.arguments.raw_strings import RawStrings
from grammar_cache.arguments.reading import PYTHON_CONSTANTS, JsonReader, NewReader
from grammar_cache.arguments.tag_reader import ObjectSlots, ParameterTypes, Slot, TagReader
from grammar_cache.arguments.tag_syntax import TagSyntax, syntax_in_tags
from grammar_cache.constraint import Literals, Schema, Tags
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.builder import NOTHING, GrammarBuilder
from grammar_cache.grammar.grammar import Grammar
from grammar_cache.grammar.nodes import Checked, NodeId
from grammar_cache.regular.dfa import TooComplexError
from grammar_cache.schema.checks import Valid
from grammar_cache.schema.containers import Containers, Contents, Field
from grammar_cache.schema.document import Term
from grammar_cache.schema.examples import NoExampleError
from grammar_cache.schema.json_syntax import JsonSyntax
from grammar_cache.schema.schema_grammar import SchemaLowering
from grammar_cache.schema.shapes import LITERALS, Constants, Object, Shape, String, product


def lower_arguments(
    builder: GrammarBuilder, schema: Schema, notation: Tags | Literals | None, strings: Grammar | None
) -> tuple[SchemaLowering, NewReader]:
    """The lowered schema, and a factory for the reader that converts the arguments to JSON."""
    try:
        match notation:
            case Tags():
                in_tags = _TagLowering(builder, schema, notation, strings)
                return in_tags, partial(TagReader, notation, in_tags.types)
            case Literals():
                return _LiteralLowering(builder, schema, notation, strings), partial(LiteralReader, notation)
    except TooComplexError as error:
        raise ConstraintError(
            f"A string's 'pattern' or 'minLength' is too complex for the model's call format: {error}. "
            "Simplify it.",
            "constraint_too_complex",
        ) from None
    return SchemaLowering(builder, schema, strings=strings), JsonReader


class _ArgumentsLowering(SchemaLowering, ABC):
    """Gives the outermost object its own syntax. Nested values use `inner`, even if the root recurs."""

    def __init__(
        self, builder: GrammarBuilder, schema: Schema, inner: JsonSyntax, strings: Grammar | None
    ) -> None:
        self._key_order = schema.key_order
        super().__init__(builder, schema, inner, strings)

    @abstractmethod
    def _parameter(self, term: Term) -> NodeId:
        """The grammar of a parameter, from the end of its key on."""

    @abstractmethod
    def _constant_parameter(self, value: Any) -> NodeId: ...

    def _arguments(self, shape: Shape, syntax: JsonSyntax) -> NodeId:
        containers = Containers(self._b, syntax, self._key_order)
        if isinstance(shape, Constants):
            fields = (
                [Field(key, self._constant_parameter(each), True) for key, each in value.items()]
                for value in shape.values.values()
            )
            return self._b.alt(*(containers.object(Contents(each)) for each in fields))
        # Lower the shape in the inner syntax too, because notes and errors are derived from those nodes.
        if self._shape(shape) == NOTHING or not (
            isinstance(shape, Object) and (layout := self._layouts.of(shape))
        ):
            return NOTHING
        contents, deferred = self._contents(shape, layout, syntax, self._parameter)
        return self._checked(containers.object(contents), shape, deferred, syntax)


class _LiteralLowering(_ArgumentsLowering):
    def __init__(
        self, builder: GrammarBuilder, schema: Schema, literals: Literals, strings: Grammar | None
    ) -> None:
        syntax = partial(LiteralSyntax, builder, not schema.disable_any_whitespace, literals)
        self._outer = syntax(inner := syntax())
        super().__init__(builder, schema, inner, strings)

    def _root(self) -> NodeId:
        return self._b.alt(*(self._arguments(shape, self._outer) for shape in self._objects()))

    def _parameter(self, term: Term) -> NodeId:
        return self._term(term)

    def _constant_parameter(self, value: Any) -> NodeId:
        return self._containers.constants([value])


class _TagLowering(_ArgumentsLowering):
    def __init__(self, builder: GrammarBuilder, schema: Schema, tags: Tags, strings: Grammar | None) -> None:
        self._tags = tags
        self._raw = RawStrings(builder, tags.before_string, tags.after_value)
        inner = syntax_in_tags(builder, not schema.disable_any_whitespace, tags, self._raw)
        super().__init__(builder, schema, inner, strings)

    def _root(self) -> NodeId:
        shapes = self._objects()
        self.types = ParameterTypes(tuple(slots for shape in shapes for slots in self._slots_of(shape)))
        syntax = TagSyntax(self._b, self._tags, self.types, self._raw, self._syntax)
        root = self._b.alt(*(self._arguments(shape, syntax) for shape in shapes))
        if self._tags.before_string != self._tags.before_json or not self.types.branches_differ():
            return root
        return self._checked_as_read(root, shapes, syntax)

    def _checked_as_read(self, root: NodeId, shapes: list[Shape], syntax: TagSyntax) -> NodeId:
        """Validates the arguments as the reader converts them.

        The grammar may accept `12` as one branch's string, while the reader takes it for another branch's
        number.
        """
        check = Valid(self._validator, self._whole, syntax.to_json)
        for shape in shapes:
            for example in self._examples_of(shape):
                if check.passes(witness := syntax.written(example)):
                    return self._b.wrap(Checked(root, check, witness))
        return NOTHING

    def _examples_of(self, shape: Shape) -> list[Any]:
        if isinstance(shape, Constants):
            return list(shape.values.values())
        try:
            return [self._examples.of_shape(shape, self._whole)]
        except NoExampleError:
            return []

    def _parameter(self, term: Term) -> NodeId:
        return NOTHING if self._term(term) == NOTHING else self._value(*self._by_kind(term))

    def _constant_parameter(self, value: Any) -> NodeId:
        constant: list[Shape] = [Constants.of([value])]
        return self._value(constant, []) if isinstance(value, str) else self._value([], constant)

    def _value(self, strings: list[Shape], others: list[Shape]) -> NodeId:
        b, tags = self._b, self._tags
        values = self._any_of(others)
        if tags.python_constants:
            constants = [
                each
                for shape in product(others, [LITERALS])
                if isinstance(shape, Constants)
                for each in shape.values.values()
            ]
            spelled = self._syntax.scalars(constants)
            values = b.alt(
                values, *(b.text(python) for python, text in PYTHON_CONSTANTS.items() if text in spelled)
            )
        in_json = b.seq(b.framing(tags.before_json), values, b.framing(tags.after_value))
        return b.alt(*map(self._raw_string, strings), in_json)

    def _raw_string(self, shape: Shape) -> NodeId:
        if isinstance(shape, Constants):
            return self._raw.one_of(shape.values.values())
        language = self._language(cast(String, shape))
        return self._checked(self._raw.string(language), shape, language.deferred, self._raw)

    def _by_kind(self, term: Term) -> tuple[list[Shape], list[Shape]]:
        """Splits the term's shapes into strings and all other values."""
        strings: list[Shape] = []
        others: list[Shape] = []
        for shape in self._examples.offered(term):
            if not isinstance(shape, Constants):
                (strings if isinstance(shape, String) else others).append(shape)
                continue
            for kind, is_string in ((strings, True), (others, False)):
                if values := [each for each in shape.values.values() if isinstance(each, str) == is_string]:
                    kind.append(Constants.of(values))
        return strings, others

    def _slots_of(self, shape: Shape) -> list[ObjectSlots]:
        if isinstance(shape, Constants):
            return [
                ObjectSlots({key: self._constant_slot(each) for key, each in value.items()})
                for value in shape.values.values()
            ]
        if not (isinstance(shape, Object) and (layout := self._layouts.of(shape))):
            return []
        declared = {member.key: self._slot(member.term) for member in layout.members}
        return [ObjectSlots(declared, tuple((keys.dfa, self._slot(term)) for keys, term in layout.others))]

    def _slot(self, term: Term) -> Slot:
        strings, others = self._by_kind(term)
        return Slot(bool(strings), Valid(self._validator, term) if others else None)

    def _constant_slot(self, value: Any) -> Slot:
        return Slot(True, None) if isinstance(value, str) else Slot(False, Valid(self._validator, ()))
