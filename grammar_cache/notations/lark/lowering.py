"""Lowers a Lark grammar, as Lark, vLLM and llguidance take it."""

from collections.abc import Callable
from functools import cache

from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.lark import syntax as ast
from grammar_cache.notations.lark.seams import AnyOf, Part, Repeated, Rule, lower_parts, series
from grammar_cache.notations.lark.syntax import Expression, LarkSyntax, is_terminal
from grammar_cache.notations.lark.terminals import Terminal
from grammar_cache.notations.lark.tokens import Tokens

LowerSchema = Callable[[str, int], NodeId]
"""Lowers the text of a schema, which starts on the given line."""


def lower_lark(builder: GrammarBuilder, source: str, lower_schema: LowerSchema) -> NodeId:
    syntax = LarkSyntax(source)
    tokens = Tokens(builder, syntax)
    root = lower_parts(builder, _Parts(syntax, tokens, lower_schema).root())
    if tokens.blocked_at is not None and root not in builder.satisfiable():
        raise syntax.scanner.error(
            "no sentence is left, since a terminal here starts with a character that could extend the match "
            "of the one before it; put a separator between them, %ignore one, or join them in one terminal",
            tokens.blocked_at,
        )
    return root


class _Parts:
    def __init__(self, syntax: LarkSyntax, tokens: Tokens, lower_schema: LowerSchema) -> None:
        self._syntax = syntax
        self._tokens = tokens
        self._lower_schema = lower_schema
        self._rules = {name: Rule() for name in syntax.definitions if not is_terminal(name)}
        self._token = cache(self._new_token)

    def root(self) -> Part:
        if not self._rules:
            raise self._syntax.scanner.error("there is no rule; add 'start: ...'")
        for name, body in self._syntax.definitions.items():
            if name in self._rules:
                self._rules[name].inner = (self._part(body),)
            else:
                Terminal(self._syntax, body, self._syntax.defined_at[name])  # even an unused one is checked
        start = self._rules.get("start", next(iter(self._rules.values())))
        return series([start, self._tokens.end()])

    def _part(self, expression: Expression) -> Part:
        match expression:
            case ast.Series(items):
                return series(list(map(self._part, items)))
            case ast.Options(options):
                return AnyOf(*map(self._part, options))
            case ast.Counted(item, least, most):
                return Repeated(self._part(item), least, most)
            case ast.Json(schema, at):
                return self._tokens.json(self._lower_schema(schema, self._syntax.scanner.line(at)), at)
            case ast.Name(name) if name in self._rules:
                return self._rules[name]
        return self._token(expression)

    def _new_token(self, expression: ast.String | ast.Regexp | ast.Name) -> Part:
        match expression:
            case ast.String(text, ignore_case=False):
                return self._tokens.text(text, expression.at) if text else Part()
            case ast.Name(name):
                return self._tokens.terminal(expression, self._syntax.defined_at[name])
        return self._tokens.terminal(expression, expression.at)
