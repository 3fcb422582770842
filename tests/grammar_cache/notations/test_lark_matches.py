"""Terminals end where the `lark` package ends them."""

import random

import lark
import pytest

from grammar_cache.compile.lowering import lower
from grammar_cache.compile.masks import load_masks, new_matcher
from grammar_cache.constraint import GrammarText
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.mask_grammar import mask_grammar
from grammar_cache.grammar.parser import Parser
from grammar_cache.notations.lark.syntax import library_terminals
from tests.grammar_cache.notations.lark_oracle import ALPHABET, all_texts, parses, random_grammar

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
LANGUAGE = r"""
start: statement+
statement: "def" NAME "(" list{NAME}? ")" block | "if" e0 block ["else" block] | ["return"] e0 ";"
block: "{" statement* "}"
list{item}: item ("," item)*
e10: NAME ["(" list{e0}? ")"] | NUMBER | ESCAPED_STRING | "(" e0 ")" | "not" e10
NAME: /(?!(def|if|else|return|not)\b)[^\W\d]\w*/
%import common (C_COMMENT, CPP_COMMENT)
%ignore WS | C_COMMENT | CPP_COMMENT
"""
JSON_LIKE = """
start: value value
value: "{" [pair ("," pair)*] "}" | "[" value* "]" | ESCAPED_STRING | SIGNED_NUMBER | "true" | "null"
pair: (CNAME | ESCAPED_STRING) ":" value
%ignore WS
"""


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
        ('start: NUMBER ("e" | "em") INT?', "1em"),
        ('start: OPEN /[a-c]+/\nOPEN: "a" "bc" | "a"', "abc"),
        ('start: /a|abcb/ "b" "c" /[ab]/', "abc"),
        ('start: (/a(?!bb)/ | /b(?=a|$)/ | "bc")+', "abc"),
        ('start: (/\\ba+\\b/ | /(?<!a )b/)+\n%ignore " "', "ab "),
        ('start: "a"+\n%ignore / *-/', "a- "),
        ('start: "a"+\n%ignore /-[^ ]*/\n%ignore /- -/', "a- "),
    ],
)
def test_the_language_is_that_of_lark(parser_of, rules, alphabet):
    outside, ours = lark.Lark(rules + COMMON), parser_of(GrammarText(rules + COMMON))
    assert [text for text in all_texts(alphabet, 5) if ours.accepts(text) != parses(outside, text)] == []


@pytest.mark.parametrize("seed", range(40))
def test_random_grammars_have_the_language_of_lark_and_masks_that_allow_it(byte_vocabulary, seed):
    rng = random.Random(seed)
    source = random_grammar(rng)
    texts = all_texts(ALPHABET, 3) + ["".join(rng.choices(ALPHABET, k=4 + n % 4)) for n in range(100)]
    outside = lark.Lark(source, ambiguity="forest")
    parsed = [text for text in texts if parses(outside, text)]
    try:
        grammar = lower(GrammarText(source), byte_vocabulary).grammar
    except ConstraintError as error:
        assert "sentence" in error.message and not parsed, source
        return
    assert list(filter(Parser(grammar).accepts, texts)) == parsed, source
    masks = load_masks(mask_grammar(grammar), byte_vocabulary)
    for text in parsed:
        matcher = new_matcher(masks)
        assert matcher.accept_string(text) and matcher.accept_token(byte_vocabulary.eos_ids[0]), (
            source,
            text,
        )


def test_a_large_grammar_is_served_and_its_masks_allow_a_program(vocabulary, answers):
    levels = "".join(f'e{n}: e{n + 1} (("op{n}" | "{"+-*/<>&|^%"[n]}") e{n + 1})*\n' for n in range(10))
    source = LANGUAGE + levels + COMMON
    program = 'def area(w, h) { /* in cm */ return (w*h) op3 1.5e3; }\nif area(2,x) { say("a\\"b"); } // end'
    outside = lark.Lark(source)
    assert all(parses(outside, text) for text in [program, *answers(GrammarText(source), "{(;+ ", count=4)])
    grammar = lower(GrammarText(source), vocabulary).grammar
    assert Parser(grammar).accepts(program)
    matcher = new_matcher(load_masks(mask_grammar(grammar), vocabulary))
    assert matcher.accept_string(program) and matcher.accept_token(vocabulary.eos_ids[0])


def test_guards_too_many_to_follow_are_narrowed_with_a_note(byte_vocabulary):
    """Each terminal forbids its own capital in all the rest, so there is a guard for every set of them."""
    source = "start: (" + " | ".join(f"/{c}(?!.*{c.upper()})/ | /{c.upper()}/" for c in "abcdefghijk") + ")+"
    lowered = lower(GrammarText(source), byte_vocabulary)
    assert [(note.keyword, note.how) for note in lowered.notes] == [("terminals", "narrowed")]
    assert list(filter(Parser(lowered.grammar).accepts, ["ABa", "aA", "aBA"])) == ["ABa"]


def test_masks_offer_only_what_may_come_next_across_a_gap(vocabulary):
    masks = load_masks(mask_grammar(lower(GrammarText(SQL + COMMON), vocabulary).grammar), vocabulary)

    def offered(text, *tokens):
        matcher = new_matcher(masks)
        assert matcher.accept_string(text)
        return [
            each for each in tokens if matcher.fork().accept_token(vocabulary.tokens.index(each.encode()))
        ]

    assert offered("SELECT *", " FROM", " name", ",", " )") == [" FROM", ","]
    assert offered("SELECT * FROM", " name", "1", " (") == [" name"]


def test_a_schema_needs_a_gap_only_if_its_values_could_extend_a_name(misjudged):
    grammar = 'start: CNAME (%json {"const": 1} | %json {"const": []})\n%ignore " "' + COMMON
    assert not misjudged(GrammarText(grammar), ["a 1", "a[]"], ["a1"])


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ('start: CNAME "FROM" CNAME', "line 1: no sentence is left, since a terminal here would extend"),
        ('start: A\nA: /a|b/ "c"', "line 2: Lark joins a terminal's regexes without grouping"),
    ],
)
def test_refusals_say_why(refusal, rules, named):
    assert named in refusal(GrammarText(rules + COMMON))


def test_the_lengths_of_common_terminals_are_those_of_lark():
    for name in ("INT", "NUMBER", "SIGNED_NUMBER", "CNAME", "WS"):
        (terminal,) = lark.Lark(f"start: {name}\n%import common.{name}").terminals
        assert len(terminal.pattern.value) == len(library_terminals("common")[name])
