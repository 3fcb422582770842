"""Constraints that hang or crash other engines."""

import re

import pytest

from grammar_cache.constraint import Choice, GrammarText, Literal, Regex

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
