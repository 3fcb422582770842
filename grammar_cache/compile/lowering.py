"""Lowers any constraint to our grammar."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

from grammar_cache.arguments.argument_grammar import lower_arguments
from grammar_cache.compiled import Note
from grammar_cache.constraint import (
    CallFormat,
    Choice,
    Concatenation,
    Constraint,
    FreeText,
    GrammarText,
    Literal,
    Regex,
    Repetition,
    Schema,
    Tool,
    ToolCalls,
    is_one_value,
)
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.ambiguity import remove_ambiguity
from grammar_cache.grammar.builder import NOTHING, GrammarBuilder
from grammar_cache.grammar.grammar import Grammar
from grammar_cache.grammar.nodes import Embedded, LastCheck, NodeId
from grammar_cache.notations.ebnf import lower_ebnf
from grammar_cache.notations.free_text import NO_TEXT, Openings, openings, risky_ends, text_without
from grammar_cache.notations.lark.lark_grammar import lower_lark
from grammar_cache.notations.lark.syntax import is_lark
from grammar_cache.notations.regex import lower_regex
from grammar_cache.notations.scanner import is_ebnf
from grammar_cache.notations.tool_calls import Callables, Signature, lower_calls, with_stand_ins
from grammar_cache.schema.schema_grammar import SchemaLowering
from grammar_cache.tokens.minimal_tokenizer import token_counter
from grammar_cache.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Lowered:
    grammar: Grammar
    notes: tuple[Note, ...]
    whole_answer: LastCheck | None
    """The last check of the caller's schema, if an answer without calls is one JSON value."""
    callables: Callables | None
    has_schemas: bool
    """Whether JSON values may stand amid the answer's text."""
    is_one_value: bool
    """Whether the constraint is a regex or a choice of strings."""


def lower(constraint: Constraint, vocabulary: Vocabulary) -> Lowered:
    lowering = _Lowering(vocabulary)
    grammar = lowering.build(constraint)
    # A tool that cannot be called is refused, not left out.
    if grammar is None or (
        lowering.callables and any(each.root not in grammar.nodes for each in lowering.schemas.values())
    ):
        satisfiable = lowering.builder.satisfiable()
        for schema, lowered in lowering.schemas.items():
            if lowered.root not in satisfiable:
                raise _located(lowered.unsatisfiable(), schema.pointer)
        raise ConstraintError(
            "The constraint is unsatisfiable: it has no finite sentence that this model's tokens can spell. "
            "Look for a rule that always recurses, or an empty list of choices or characters.",
            "unsatisfiable_constraint",
        )
    all_satisfiable = cache(lowering.builder.satisfiable)

    def is_satisfiable(node: NodeId) -> bool:
        return node in grammar.nodes or (node != NOTHING and node in all_satisfiable())

    notes = tuple(dict.fromkeys(lowering.notes)) + tuple(
        replace(note, pointer=schema.pointer + note.pointer)
        for schema, lowered in lowering.schemas.items()
        for note in lowered.notes(is_satisfiable)
    )
    answer = constraint.otherwise if isinstance(constraint, ToolCalls) else constraint
    whole_answer = lowering.schemas[answer].last_check if isinstance(answer, Schema) else None
    has_schemas = bool(lowering.schemas) and not lowering.callables
    return Lowered(grammar, notes, whole_answer, lowering.callables, has_schemas, is_one_value(constraint))


class _Lowering:
    """In every method, `following` says how the rest of the answer may start, which free text must know."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.builder = builder = GrammarBuilder(vocabulary.alphabet, token_counter(vocabulary))
        self.callables: Callables | None = None
        self._vocabulary = vocabulary
        self.schemas: dict[Schema, SchemaLowering] = {}
        self.notes: list[Note] = []
        """The notes that are not about a schema."""
        self._ebnf_roots: list[NodeId] = []
        self.node = cache(self._node)
        self._lower_schema = cache(partial(SchemaLowering, builder))
        self._lower_arguments = cache(partial(lower_arguments, builder))
        self._automaton = cache(partial(builder.automaton, exact_masks=True))

    def build(self, constraint: Constraint) -> Grammar | None:
        root = self._schema(constraint) if isinstance(constraint, Schema) else self.node(constraint, NO_TEXT)
        grammar = self.builder.build(root)
        if grammar and self._ebnf_roots and remove_ambiguity(self.builder, grammar, self._ebnf_roots):
            return self.builder.build(root)
        return grammar

    def _node(self, constraint: Constraint, following: Openings) -> NodeId:
        b = self.builder
        match constraint:
            case Schema():
                return self._embedded(constraint)
            case Regex(pattern):
                return lower_regex(b, pattern)
            case GrammarText():
                return self._grammar(constraint)
            case Literal(text):
                return b.text(text)
            case FreeText(excludes, max_length):
                return self._automaton(text_without(excludes, risky_ends(excludes, following)), 0, max_length)
            case Choice(options):
                literals = b.one_of(option.text for option in options if isinstance(option, Literal))
                others = (self.node(each, following) for each in options if not isinstance(each, Literal))
                return b.alt(literals, *others)
            case Concatenation(parts):
                return self._sequence(parts, following)
            case Repetition():
                return self._repeat(constraint, following)
            case ToolCalls():
                return self._tool_calls(constraint)

    def _tool_calls(self, constraint: ToolCalls) -> NodeId:
        b, call_format = self.builder, with_stand_ins(constraint.format, self._vocabulary.stand_ins)
        signatures = {tool.name: self._signature(tool, call_format) for tool in constraint.tools}
        follow_text = isinstance(constraint.otherwise, FreeText) and bool(call_format.triggers)
        self.callables = Callables(call_format, signatures, follow_text)
        arguments = {tool.name: self.schemas[tool.parameters].root for tool in constraint.tools}
        calls = lower_calls(b, call_format, arguments, constraint.is_parallel)
        before_answer = b.framing(call_format.before_answer)
        match constraint.otherwise:
            case Schema() as answer:
                return b.alt(calls, b.seq(before_answer, self._schema(answer)))
            case FreeText() if call_format.before_answer:
                return b.alt(calls, b.optional(b.seq(before_answer, self.node(FreeText(), NO_TEXT))))
            case FreeText() if call_format.triggers:
                return b.seq(self.node(FreeText(call_format.triggers), NO_TEXT), b.optional(calls))
            case FreeText():
                # With no trigger, the first character decides: where calls are bare JSON, "{" starts one.
                other_text = Regex(rf"([^\U{ord(call_format.openings[0][0]):08x}][\s\S]*)?")
                return b.alt(calls, self.node(other_text, NO_TEXT))
        return calls

    def _signature(self, tool: Tool, call_format: CallFormat) -> Signature:
        schema = tool.parameters
        with _locating(schema.pointer):
            strings = tool.strings and self._separate_grammar(tool.strings, schema.pointer)
            self.schemas[schema], reader = self._lower_arguments(
                replace(schema, pointer=""), call_format.arguments, strings
            )
        return Signature(self.schemas[schema].last_check, reader)

    def _separate_grammar(self, constraint: Regex | GrammarText, pointer: str) -> Grammar:
        lowered = lower(constraint, self._vocabulary)
        if lowered.has_schemas:
            raise ConstraintError(
                "A tool's grammar cannot have `%json`. Use a function tool.", "invalid_grammar"
            )
        self.notes += (replace(note, pointer=pointer + note.pointer) for note in lowered.notes)
        return lowered.grammar

    def _schema(self, schema: Schema) -> NodeId:
        with _locating(schema.pointer):
            self.schemas[schema] = self._lower_schema(replace(schema, pointer=""))
        return self.schemas[schema].root

    def _embedded(self, schema: Schema) -> NodeId:
        return self.builder.wrap(Embedded(self._schema(schema), self.schemas[schema].last_check))

    def _grammar(self, grammar: GrammarText) -> NodeId:
        def lower_schema(text: str, line: int) -> NodeId:
            options = grammar.disable_any_whitespace, grammar.disable_additional_properties
            pointer = f"{grammar.pointer}/line:{line}"
            return self._embedded(Schema(text, *options, pointer, key_order=grammar.key_order))

        with _locating(grammar.pointer):
            if is_ebnf(grammar.text):
                root, notes = lower_ebnf(self.builder, grammar.text, self._vocabulary)
                self._ebnf_roots.append(root)
            elif is_lark(grammar.text):
                root, notes = lower_lark(self.builder, grammar.text, lower_schema)
            else:
                raise ConstraintError(
                    "The grammar is neither EBNF, which starts like 'root ::= \"yes\"', nor Lark, which "
                    "starts like 'start: \"yes\"'. A JSON Schema or a regex goes in a field of its own.",
                    "invalid_grammar",
                )
        self.notes += (replace(note, pointer=grammar.pointer + note.pointer) for note in notes)
        return root

    def _sequence(self, parts: tuple[Constraint, ...], following: Openings) -> NodeId:
        pending = []
        for part in reversed(parts):
            pending.append((part, following))
            following = openings(part, following)
        nodes = []
        while pending:
            match pending.pop(), pending[-1:]:
                case (FreeText() as text, _), [(Choice() as choice, after)]:
                    pending.pop()
                    nodes.append(self._text_then_choice(text, choice, after))
                case (part, after), _:
                    nodes.append(self.node(part, after))
        return self.builder.seq(*nodes)

    def _text_then_choice(self, text: FreeText, choice: Choice, following: Openings) -> NodeId:
        """Lowers the text once for each option, since how it may end depends on the option that follows."""
        b = self.builder
        options_after: dict[NodeId, list[NodeId]] = {}
        for option in choice.options:
            text_node = self.node(text, openings(option, following))
            options_after.setdefault(text_node, []).append(self.node(option, following))
        return b.alt(*(b.seq(text_node, b.alt(*options)) for text_node, options in options_after.items()))

    def _repeat(self, repeat: Repetition, following: Openings) -> NodeId:
        b = self.builder
        another = Concatenation((repeat.separator, repeat.item))
        if repeat.max != 1:
            following |= openings(another, following)
        item = self.node(repeat.item, following)
        match repeat:
            case Repetition(FreeText(_, None), _, most, Literal("")) if most != 0:
                return item  # free text never ends in part of an excluded string, so two in a row are one
        if repeat.separator == Literal("") or repeat.max == 0:
            return b.repeat(item, repeat.min, repeat.max)
        more = b.repeat(self.node(another, following), max(repeat.min - 1, 0), repeat.max and repeat.max - 1)
        return b.seq(item, more) if repeat.min else b.optional(b.seq(item, more))


class _LocatedError(ConstraintError):
    """A refusal that says which part of a larger constraint it is about."""


def _located(error: ConstraintError, pointer: str) -> ConstraintError:
    if not pointer or isinstance(error, _LocatedError):
        return error
    return _LocatedError(f"In {pointer}: {error.message}", error.code)


@contextmanager
def _locating(pointer: str) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        raise _located(error, pointer) from None
