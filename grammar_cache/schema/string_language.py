"""The strings that a `String` shape allows, as a DFA with bounds on the length."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache

from grammar_cache.grammar.builder import MAX_ROUTE_TABLE
from grammar_cache.grammar.grammar import Grammar
from grammar_cache.regular.determinize import determinize, matches_of
from grammar_cache.regular.dfa import ANY_TEXT, Dfa, TooComplexError, one_of
from grammar_cache.regular.reader import read_pattern
from grammar_cache.schema.formats import FORMATS
from grammar_cache.schema.shapes import Deferred, String, TextRule


@dataclass(frozen=True)
class StringLanguage:
    dfa: Dfa = ANY_TEXT
    min: int = 0
    max: int | None = None
    deferred: tuple[Deferred, ...] = ()
    unbuilt_patterns: tuple[str, ...] = ()
    """The patterns that a string must match, but that could not be built into `dfa`."""
    quoted_at: str | None = None
    """The pointer of the string's `x-quote`, if it has one."""
    is_date: bool = False
    grammar: Grammar | None = None
    """If set, the strings are this grammar's sentences, and the fields above are unused."""


@cache
def _format_dfa(pattern: str) -> Dfa:
    return determinize(read_pattern(pattern))


@lru_cache(maxsize=256)
def language_of(shape: String) -> StringLanguage:
    """The strings to generate. A rule that would make the DFA too large is deferred to a check."""
    language = StringLanguage(ANY_TEXT, shape.min, shape.max, shape.deferred)
    for rule in sorted(shape.rules, key=lambda rule: rule.kind != "format"):
        wanted = rule.origin.part >= 0
        if rule.kind == "format" and wanted and (longest := FORMATS[rule.argument].max_length):
            language = replace(language, max=longest if language.max is None else min(longest, language.max))
        dfa = _narrowed(language.dfa, rule, strict=True)
        if dfa and (len(dfa.edges) == 1 or shape.min * len(dfa.edges) <= MAX_ROUTE_TABLE):
            is_checked = rule.kind == "format" and wanted and FORMATS[rule.argument].is_checked
            language = replace(language, dfa=dfa, deferred=language.deferred + (rule.origin,) * is_checked)
        else:
            unbuilt = language.unbuilt_patterns + (rule.argument,) * (rule.kind == "pattern" and wanted)
            language = replace(language, deferred=(*language.deferred, rule.origin), unbuilt_patterns=unbuilt)
    return language


@lru_cache(maxsize=256)
def is_surely_empty(rules: tuple[TextRule, ...]) -> bool:
    """Whether every validator agrees that no text meets all of `rules`."""
    dfa = ANY_TEXT
    for rule in rules:
        dfa = _narrowed(dfa, rule, strict=False) or dfa
    return dfa.is_empty


def _narrowed(dfa: Dfa, rule: TextRule, strict: bool) -> Dfa | None:
    """Keeps the strings that surely meet `rule` or, without `strict`, that may. None if no DFA can."""
    wanted = rule.origin.part >= 0
    try:
        if rule.kind == "format":
            known = FORMATS[rule.argument]
            if known.is_checked and not (wanted or strict):
                return dfa  # no text is known to have the format
            matches: Dfa | None = _format_dfa(known.generated if wanted == strict else known.superset)
        else:
            matches = matches_of(rule.argument) if rule.kind == "pattern" else one_of(rule.argument)
        return matches and dfa & (matches if wanted else ~matches)
    except TooComplexError:
        return None
