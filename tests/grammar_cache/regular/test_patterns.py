"""Our reading of patterns, beside that of an ECMAScript engine."""

import json
from contextlib import suppress
from random import Random

import pytest
from regress import Regex

from grammar_cache.regular.charset import ANY_CHARACTER
from grammar_cache.regular.determinize import determinize, matches_of
from grammar_cache.regular.dfa import TooComplexError
from grammar_cache.regular.reader import MAX_GROUP_DEPTH, MAX_PATTERN_LENGTH, PatternError, read_pattern
from grammar_cache.regular.sampling import NoTextError, text_of_dfa, text_of_pattern
from grammar_cache.schema.reader import read_schema
from grammar_cache.schema.validator import Validator

ATOMS = ["a", "a", "b", "b", "1", ".", "[ab]", "[^a]", r"\d", r"\w", r"\W", r"\s", "é", "😀", "[^]", r"\n"]
QUANTIFIERS = ["", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"]


def random_pattern(random, depth=2):
    def part():
        kind = random.randrange(10 if depth else 7)
        if kind < 6:
            return random.choice(ATOMS) + random.choice(QUANTIFIERS)
        if kind == 6:
            return random.choice(["^", "$", r"\b", r"\B"])
        inner = random_pattern(random, depth - 1)
        if kind == 7:
            return f"({random.choice(['?=', '?!', '?<=', '?<!'])}{inner})"
        # regress can loop for ever on nested repetitions of what may be empty.
        quantifier = random.choice(QUANTIFIERS) if depth == 1 else ""
        return f"({random.choice(['', '?:'])}{inner}){quantifier}"

    options = range(random.choice([1, 1, 2]))
    return "|".join("".join(part() for _ in range(random.choice([0, 1, 2, 2, 3, 3]))) for _ in options)


def random_texts(random):
    return ["".join(random.choices("aaabb1 \né😀٣", k=random.randrange(6))) for _ in range(30)]


@pytest.mark.parametrize("seed", range(150))
def test_an_automaton_finds_what_ecmascript_finds(seed):
    random = Random(seed)
    while not (matches := matches_of(source := random_pattern(random))):
        pass
    outside, misses = Regex(source, "u"), ~matches
    for text in random_texts(random):
        assert matches.accepts(text) == (outside.find(text) is not None) != misses.accepts(text), (
            source,
            text,
        )
    with suppress(NoTextError):
        text = text_of_dfa(matches, 1, 9, ANY_CHARACTER, random, variety=seed % 20)
        assert outside.find(text) is not None and 1 <= len(text) <= 9, (source, text)


@pytest.mark.parametrize("seed", range(60))
def test_the_validator_reads_keys_and_backreferences_as_ecmascript_does(seed):
    random = Random(seed)
    source = random_pattern(random, depth=1)
    source = random.choice([source, rf"^(a|b.)?{source}\1$"])
    document = read_schema(json.dumps({"pattern": source, "patternProperties": {source: False}}))
    validator, outside = Validator(document), Regex(source, "u")
    for text in random_texts(random):
        is_found = outside.find(text) is not None
        assert validator.verdict(document.root, text) is is_found, (source, text)
        assert validator.verdict(document.root, {text: 0}) is not is_found, (source, text)


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_pattern_is_read_or_refused(seed):
    random = Random(seed)
    junk = [*"()[]{}\\-^|?*,<>=!0129", r"\u", r"\x", r"\p{", r"\k<", "(?<", r"\u{110000}", r"\ud83d", "(?i)"]
    for _ in range(30):
        source = random_pattern(random, depth=1)
        for _ in range(random.randint(1, 3)):
            at = random.randint(0, len(source))
            source = source[:at] + random.choice(junk) + source[at + random.randint(0, 1) :]
        with suppress(PatternError, TooComplexError, NoTextError):
            text_of_pattern(read_pattern(source), ANY_CHARACTER, random, variety=3, least=0)
            determinize(read_pattern(source))


@pytest.mark.parametrize(
    ("source", "matched", "unmatched"),
    [
        (r"a{b}\-\_", "a{b}-_", "ab-_"),
        (r"[\w-.]+", "a-.", "a,"),
        (r"\u00e9\u{1F600}\ud83d\ude00\x41\cJ\0", "é😀😀A\n\0", ""),
        (r"\p{Lu}\P{L}", "É1", "é1"),
        (r"(?i)[^k]é", "xÉ", "Ké"),
        (r"a(?s:.).", "a\nb", "a\n\n"),
        (r"\A(?P<name>a)\Z", "a", "a\n"),
        (r"[]|[\b]", "\b", "b"),
    ],
)
def test_spellings(source, matched, unmatched):
    assert list(filter(determinize(read_pattern(source)).accepts, [matched, unmatched])) == [matched]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("(a", "missing"),
        ("a)", "unmatched"),
        ("a**", "nothing to repeat"),
        ("[z-a]", "out of order"),
        ("a{3,2}", "out of order"),
        ("a{,2}", "disagree"),
        (r"\q", "unknown escape"),
        (r"\2(a)", "does not come before"),
        (r"\p{Nonsense}", "unknown Unicode property"),
        (r"\u{110000}", "beyond Unicode"),
        ("[[:alpha:]]", "POSIX"),
        ("a\0", "NUL"),
        pytest.param("a" * (MAX_PATTERN_LENGTH + 1), "limit", id="long"),
        pytest.param("(" * (MAX_GROUP_DEPTH + 1), "limit", id="deep"),
    ],
)
def test_refusals(source, problem):
    with pytest.raises(PatternError, match=problem):
        read_pattern(source)


@pytest.mark.parametrize("source", ["x[xy]{24}$", "((a{1,100}){1,100}){1,100}", "(){999999999}", r"(a)\1"])
def test_a_pattern_with_no_automaton_of_fair_size_is_given_up(source):
    assert matches_of(source) is None
