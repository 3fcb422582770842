"""Regular parts that read one text in many ways are served all the same."""

import itertools
import re

import numpy as np
import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import FreeText, GrammarText, Repetition
from grammar_cache.grammar.nodes import Machine
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk

TOKENS = 300
WS = "\nws ::= [ \\t\\n]*"
CASES = [
    (GrammarText('root ::= ([a-z]+ " "?)+'), "[a-z]+( [a-z]+)* ?", "a" * 200),
    (GrammarText('root ::= sentence+\nsentence ::= [^.]+ "."?'), r"[^.]+(\.[^.]+)*\.?", "a" * 200),
    (GrammarText('root ::= ws ws ("a" ws)+ ws' + WS), "[ \t\n]*a[a \t\n]*", " " * 200),
    (GrammarText('root ::= "a" ws ws root | "."' + WS), r"(a[ \t\n]*)*\.", "a" + " " * 200),
    (Repetition(FreeText(("<x",))), "(?s)(?!.*<x).*", "a" * 200),
]


@pytest.mark.parametrize(("constraint", "pattern", "prefix"), CASES)
def test_readings_do_not_pile_up(parser_of, constraint, pattern, prefix):
    parser = parser_of(constraint)
    assert 1 <= len(parser.read(parser.start(), prefix).threads) <= 3
    for text in ("".join(each) for size in range(6) for each in itertools.product("a .", repeat=size)):
        assert parser.accepts(text) == bool(re.fullmatch(pattern, text)), text


@pytest.mark.parametrize(("constraint", "pattern"), [case[:2] for case in CASES])
def test_a_long_answer_is_valid(vocabulary, constraint, pattern):
    loaded = LoadedConstraint.unpack(compile_constraint(constraint, vocabulary), vocabulary)
    going_on = np.array([-100.0 * (b"." in token) for token in vocabulary.tokens])
    going_on[list(vocabulary.eos_ids)] = -200
    written = walk(Guide(loaded, TOKENS), vocabulary, at_random(vocabulary, 1, going_on), TOKENS)
    assert written.ended
    assert len(written.token_ids) > TOKENS - 20
    assert re.fullmatch(pattern, written.text)


def test_an_unambiguous_grammar_stays_as_it_is_written(parser_of):
    grammar = parser_of(GrammarText('root ::= [a-z]+ (" " [a-z]+)* "."')).grammar
    assert not any(isinstance(node, Machine) for node in grammar.nodes.values())
