"""Lowers a regular expression that must match the whole answer."""

from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.determinize import determinize
from grammar_cache.regular.dfa import TooComplexError
from grammar_cache.regular.reader import PatternError, read_pattern
from grammar_cache.regular.syntax import END, START, Concat, Either, Group, Loop, Pattern


def lower_regex(builder: GrammarBuilder, source: str, flags: str = "") -> NodeId:
    try:
        pattern = read_pattern(source, flags)
        try:
            return builder.automaton(determinize(pattern))
        except TooComplexError as error:
            return _lower_as_written(builder, _without_anchors(pattern), error)
    except (PatternError, TooComplexError) as error:
        raise ConstraintError(
            f"The regex {source[:80]!r} cannot be used: {error}.", "invalid_regex"
        ) from None


def _without_anchors(pattern: Pattern) -> Pattern:
    parts = pattern.parts if isinstance(pattern, Concat) else (pattern,)
    return Concat(parts[parts[:1] == (START,) : len(parts) - (parts[-1:] == (END,))])


def _lower_as_written(builder: GrammarBuilder, pattern: Pattern, why_no_automaton: TooComplexError) -> NodeId:
    """Lowers the pattern's own structure, which stays small where its DFA would not."""

    def lower(part: Pattern) -> NodeId:
        match part:
            case CharSet():
                return builder.chars(part)
            case Concat(parts):
                return builder.seq(*map(lower, parts))
            case Either(options):
                return builder.alt(*map(lower, options))
            case Loop(body, least, most):
                return builder.repeat(lower(body), least, most)
            case Group(body):
                return lower(body)
        raise why_no_automaton

    return lower(pattern)
