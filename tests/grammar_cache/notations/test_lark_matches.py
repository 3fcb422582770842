"""Terminals end where the `lark` package ends them."""

import itertools

import lark
import pytest

from grammar_cache.constraint import GrammarText
from grammar_cache.notations.lark.common import common_terminals

COMMON = "\n%import common (CNAME, INT, NUMBER, SIGNED_NUMBER, ESCAPED_STRING, WS)\n"
SQL = """
start: "SELECT"i column ("," column)* "FROM" CNAME CNAME? ["WHERE" test] ["LIMIT" INT]
column: value ["AS" CNAME] | "*"
test: value ("=" | "LIKE") value | test ("AND" | "OR") test | "NOT" test
value: CNAME | NUMBER | ESCAPED_STRING | CNAME "(" value ")"
%ignore WS
"""
ARITHMETIC = """
start: ("let" CNAME "be" sum)+
sum: product | sum ("+" | "-") product
product: atom (("*" | "mod") atom)*
atom: SIGNED_NUMBER | CNAME | "(" sum ")"
%ignore WS
%ignore /#.*/
"""
JSON_LIKE = """
start: value value
value: "{" [pair ("," pair)*] "}" | "[" value* "]" | ESCAPED_STRING | SIGNED_NUMBER | "true" | "null"
pair: (CNAME | ESCAPED_STRING) ":" value
%ignore WS
"""


def parses(outside, text):
    try:
        outside.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


@pytest.mark.parametrize("rules", [SQL, ARITHMETIC, JSON_LIKE], ids=["sql", "arithmetic", "json"])
def test_lark_parses_answers_from_the_least_budget_up(answers, rules):
    outside = lark.Lark(rules + COMMON)
    texts = answers(GrammarText(rules + COMMON), liked="1a([,+ ", count=10)
    assert [text for text in texts if not parses(outside, text)] == []


def test_a_gap_is_needed_only_where_terminals_would_run_together(misjudged):
    assert not misjudged(
        GrammarText(SQL + COMMON),
        ["SELECTf(x)FROMb", "SELECT a FROM b c WHERE 1=x", 'SELECT*,"a"AS b FROM c'],
        ["SELECT aFROM b", "SELECT a FROM bWHERE 1=1", "SELECT 1AS bFROM c"],
    )


@pytest.mark.parametrize(
    ("rules", "alphabet"),
    [
        ('start: /a|ab/ "c"?', "abc"),
        ("start: /ab|a/ /[bc]/", "abc"),
        ('start: A "c"\nA: "a" | "ab"', "abc"),
        ("start: A\nA: /a+/ | /a+b*/", "ab"),
        ("start: A\nA: INT | /1+[a-z]*/", "1a"),
        ("start: /a.*?b+/ /c+?/", "abc"),
        ("start: /c(|a)*/ /b(a|b??)*/", "abc"),
        ('start: (/a+/ | /b+/ | "c")~2..3', "abc"),
        ('start: (/a+/? "b"?)+ /[ac]/', "abc"),
        ('start: /a+/* x "a"\nx: | "b" x\n%ignore " "', "ab "),
        ("start: /a[a ]*/ /[ab]/\n%ignore /[ c]/", "ab c"),
        (r"start: /\w+/ /[é!]/ /\W/?", "aé!"),
    ],
)
def test_the_language_is_that_of_lark(parser_of, rules, alphabet):
    outside, ours = lark.Lark(rules + COMMON), parser_of(GrammarText(rules + COMMON))
    texts = ["".join(each) for size in range(6) for each in itertools.product(alphabet, repeat=size)]
    accepted = set(filter(ours.accepts, texts))
    parsed = {text for text in texts if parses(outside, text)}
    assert accepted <= parsed
    assert {text for text in parsed - accepted if text.isascii()} == set()


def test_a_schema_needs_a_gap_only_if_its_values_could_extend_a_name(misjudged):
    grammar = 'start: CNAME (%json {"const": 1} | %json {"const": []})\n%ignore " "' + COMMON
    assert not misjudged(GrammarText(grammar), ["a 1", "a[]"], ["a1"])


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ('start: CNAME "FROM" CNAME', "line 1: no sentence is left, since a terminal here starts with"),
        ('start: A\nA: /a|b/ "c"', "line 2: Lark joins a terminal's regexes without grouping"),
    ],
)
def test_refusals_say_why(refusal, rules, named):
    assert named in refusal(GrammarText(rules + COMMON))


def test_the_lengths_of_common_terminals_are_those_of_lark():
    for name in ("INT", "NUMBER", "SIGNED_NUMBER", "CNAME", "WS"):
        (terminal,) = lark.Lark(f"start: {name}\n%import common.{name}").terminals
        assert len(terminal.pattern.value) == len(common_terminals()[name])
