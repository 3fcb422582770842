"""Constraints that hang or crash other engines."""

import re

import pytest

from grammar_cache.constraint import Choice, GrammarText, Literal, Regex
from grammar_cache.errors import ConstraintError

MANY = 10_000


def test_a_regex_whose_automaton_is_exponential_is_served(answers):
    for text in answers(Regex("[xy]*x[xy]{24}"), count=3):
        assert re.fullmatch("[xy]*x[xy]{24}", text)


def test_ten_thousand_choices_are_served(answers):
    options = {f"item {number * 7919}" for number in range(MANY)}
    assert set(answers(Choice(tuple(map(Literal, sorted(options)))), count=3)) <= options


@pytest.mark.parametrize(("rule", "first"), [("r{} ::= {}\n", "root ::= r0\n"), ("r{}: {}\n", "")])
def test_a_chain_of_ten_thousand_rules_is_served(answers, rule, first):
    chain = "".join(rule.format(number, f"r{number + 1}") for number in range(MANY))
    assert answers(GrammarText(first + chain + rule.format(MANY, '"end"')), count=1) == ["end"]


def test_a_long_list_of_words_in_a_grammar_is_read_one_way_at_a_time(parser_of):
    parser = parser_of(GrammarText("root ::= " + " | ".join(f'"item {n}"' for n in range(MANY))))
    assert len(parser.read(parser.start(), "item").threads) == 1
    assert parser.accepts("item 9999")


@pytest.mark.parametrize(
    "constraint", [Regex("((a{1,100}){1,100}){1,100}"), GrammarText('root ::= root root | "a" | ""')]
)
def test_ambiguity_that_grows_with_the_answer_is_refused(refusal, constraint):
    assert "overlapping repetitions" in refusal(constraint)


def test_the_parser_limits_its_work_on_a_branch_that_vetting_may_miss(parser_of):
    parser = parser_of(GrammarText('root ::= "rare" x\nx ::= x x | "a"'))
    with pytest.raises(ConstraintError, match="ways at once"):
        parser.accepts("rare" + "a" * 250)
