"""Lowers a Lark grammar, as Lark, vLLM and llguidance take it."""

from collections.abc import Callable
from functools import cache

from grammar_cache.compiled import Note
from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.lark import syntax as ast
from grammar_cache.notations.lark.approximations import Approximations
from grammar_cache.notations.lark.boundaries import Boundaries, TooManyGuardsError
from grammar_cache.notations.lark.lexemes import Lexemes
from grammar_cache.notations.lark.parts import AnyOf, Part, Repeated, Rule, series
from grammar_cache.notations.lark.specialising import lower_parts
from grammar_cache.notations.lark.syntax import Expression, LarkSyntax
from grammar_cache.notations.lark.templates import expanded_rules
from grammar_cache.notations.lark.terminals import Terminals
from grammar_cache.regular.dfa import TooComplexError

LowerSchema = Callable[[str, int], NodeId]
"""Lowers the text of a schema, which starts on the given line."""

_NARROWED = (
    "Where a terminal ends depends on the text after it in too many ways. So none is directly followed by "
    "a character that could start to extend its match."
)


def lower_lark(builder: GrammarBuilder, source: str, lower_schema: LowerSchema) -> tuple[NodeId, list[Note]]:
    syntax = LarkSyntax(source)
    scanner, rules = syntax.scanner, expanded_rules(syntax)
    if not rules:
        raise scanner.error("there is no rule; add 'start: ...'")
    terminals, approximations = Terminals(syntax, rules.values()), Approximations(builder)

    def lower(is_exact: bool) -> NodeId:
        boundaries = Boundaries(terminals.lookbehinds, is_exact)
        lexemes = Lexemes(builder, approximations, boundaries, terminals.ignored)
        parts = _Parts(syntax, rules, terminals, lexemes, lower_schema)
        root = lower_parts(builder, approximations, parts.root(), boundaries)
        if lexemes.blocked_at is not None and root not in builder.satisfiable():
            raise scanner.error(
                "no sentence is left, since a terminal here would extend the match of the one before it, or "
                "fail a lookaround; put a separator between them, %ignore one, or join them in one terminal",
                lexemes.blocked_at,
            )
        return root

    try:
        return lower(is_exact=True), scanner.notes
    except (TooManyGuardsError, TooComplexError):
        scanner.narrow("terminals", _NARROWED, at=0)
    try:
        return lower(is_exact=False), scanner.notes
    except TooComplexError as error:
        raise scanner.error(f"the terminals are too complex together, since {error}", 0) from None


class _Parts:
    def __init__(
        self,
        syntax: LarkSyntax,
        bodies: dict[str, Expression],
        terminals: Terminals,
        lexemes: Lexemes,
        lower_schema: LowerSchema,
    ) -> None:
        self._scanner = syntax.scanner
        self._bodies = bodies
        self._terminals = terminals
        self._lexemes = lexemes
        self._lower_schema = lower_schema
        self._rules = {name: Rule() for name in bodies}
        self._lexeme = cache(self._new_lexeme)
        self._after_gap = cache(lambda *options: lexemes.after_gap(AnyOf(*options)))

    def root(self) -> Part:
        for name, body in self._bodies.items():
            self._rules[name].inner = (self._part(body),)
        start = self._rules.get("start", next(iter(self._rules.values())))
        return series([start, self._after_gap(self._lexemes.end())])

    def _part(self, expression: Expression) -> Part:
        match expression:
            case ast.Series(items):
                return series(list(map(self._part, items)))
            case ast.Options(options):
                return self._any_of(options)
            case ast.Counted(item, least, most):
                return Repeated(self._part(item), least, most)
            case ast.Name(name) if name in self._rules:
                return self._rules[name]
        return self._any_of((expression,))

    def _any_of(self, options: tuple[Expression, ...]) -> Part:
        """The options that are single lexemes share one gap."""
        lexemes: list[Part] = []
        others: list[Part] = []
        for option in options:
            match option:
                case ast.String(""):
                    others.append(Part())
                case ast.String(ignore_case=False) | ast.Json():
                    lexemes.append(self._lexeme(option))
                case _ if terminal := self._terminals.get(option):
                    lexemes.append(self._lexeme(option))
                    # An empty match gets no gap, or repeating it would make a gap of any length.
                    others += [Part()] * terminal.may_be_empty
                case _:
                    others.append(self._part(option))
        return AnyOf(self._after_gap(*lexemes), *others) if lexemes else AnyOf(*others)

    def _new_lexeme(self, expression: Expression) -> Part:
        match expression:
            case ast.String(text, ignore_case=False, at=at):
                return self._lexemes.text(text, at)
            case ast.Json(schema, at):
                if self._terminals.lookbehinds:
                    problem = "%json cannot be used with a lookbehind that reaches before its own terminal"
                    raise self._scanner.error(problem, at)
                return self._lexemes.json(self._lower_schema(schema, self._scanner.line(at)), at)
        return self._lexemes.terminal(self._terminals[expression])
