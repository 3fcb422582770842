"""Lowers a Lark grammar, as Lark, vLLM and llguidance take it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from grammar_cache.grammar.builder import EMPTY, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.free_text import JSON_OPENINGS
from grammar_cache.notations.lark_gaps import MAX_GAP, gap_before
from grammar_cache.notations.lark_syntax import (
    Counted,
    Expression,
    Json,
    LarkSyntax,
    Name,
    Options,
    Series,
    String,
    is_terminal,
)
from grammar_cache.notations.lark_terminals import Terminal
from grammar_cache.notations.regex import lower_as_written
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa, TooComplexError

LowerSchema = Callable[[str, int], NodeId]
"""Lowers the text of a schema, which starts on the given line."""


def lower_lark(builder: GrammarBuilder, source: str, lower_schema: LowerSchema) -> NodeId:
    return _Lowering(builder, LarkSyntax(source), lower_schema).root()


class _Lowering:
    def __init__(self, builder: GrammarBuilder, syntax: LarkSyntax, lower_schema: LowerSchema) -> None:
        self._b = builder
        self._syntax = syntax
        self._lower_schema = lower_schema
        self._rules = {name: builder.declare() for name in syntax.definitions if not is_terminal(name)}
        self._terminals: dict[Expression, NodeId] = {}
        self._gaps: dict[CharSet, NodeId] = {}
        self._ignored: list[Dfa] = []
        for expression, at in syntax.ignored:
            with self._within_limits(at):
                self._ignored.append(Terminal(syntax, expression, at).automaton())

    def root(self) -> NodeId:
        if not self._rules:
            raise self._syntax.scanner.error("there is no rule; add 'start: ...'")
        for name, body in self._syntax.definitions.items():
            if name in self._rules:
                self._b.define(self._rules[name], self._node(body))
            else:
                Terminal(
                    self._syntax, body, self._syntax.defined_at[name]
                )  # an unused one may have a fault too
        start = self._rules.get("start", next(iter(self._rules.values())))
        return self._b.seq(start, self._gap(CharSet()))

    def _node(self, expression: Expression) -> NodeId:
        b = self._b
        match expression:
            case Series(items):
                return b.seq(*map(self._node, items))
            case Options(options):
                return b.alt_by_prefix(list(map(self._node, options)))
            case Counted(item, least, most):
                return b.repeat(self._node(item), least, most)
            case Json(schema, at):
                value = self._lower_schema(schema, self._syntax.scanner.line(at))
                return b.seq(self._gap(CharSet.of(JSON_OPENINGS)), value)
            case Name(name) if name in self._rules:
                return self._rules[name]
            case String(text, ignore_case=False):
                return b.seq(self._gap(CharSet.of(text[0])), b.text(text)) if text else EMPTY
        if expression not in self._terminals:
            at = self._syntax.defined_at[expression.name] if isinstance(expression, Name) else expression.at
            with self._within_limits(at):
                self._terminals[expression] = self._terminal(Terminal(self._syntax, expression, at))
        return self._terminals[expression]

    def _terminal(self, terminal: Terminal) -> NodeId:
        b = self._b
        try:
            dfa = terminal.automaton()
        except TooComplexError as error:
            if self._ignored or terminal.is_lazy:
                raise
            return lower_as_written(b, terminal.pattern, error)
        if not self._ignored:
            return b.automaton(dfa)
        # An empty terminal gets no gap, or repeating it would make a gap of any length.
        gap = self._gap(CharSet.union(members for members, _ in dfa.edges[0]))
        written = b.seq(gap, b.automaton(dfa, least=1))
        return b.optional(written) if dfa.accepts("") else written

    def _gap(self, following: CharSet) -> NodeId:
        if not self._ignored:
            return EMPTY
        if following not in self._gaps:
            with self._within_limits(self._syntax.ignored[0][1]):
                gap = gap_before(following, self._ignored)
            self._gaps[following] = self._b.automaton(gap, most=MAX_GAP, sharp=True)
        return self._gaps[following]

    @contextmanager
    def _within_limits(self, at: int) -> Iterator[None]:
        try:
            yield
        except TooComplexError as error:
            raise self._syntax.scanner.error(f"a terminal is too complex, since {error}", at) from None
