import lark
import pytest

from grammar_cache.compile.lowering import lower
from grammar_cache.constraint import GrammarText
from grammar_cache.errors import ConstraintError

ARITHMETIC = r"""
# Sums, one to a line.
root  ::= (sum "=" digits "\n")+
sum   ::= sum [-+] atom   # left recursion
        | atom
atom  ::= digits | "(" sum ")"
digits ::= [0-9]{1,3}
"""
ARITHMETIC_IN_LARK = r"""
start: (sum "=" digits "\n")+
sum: sum /[-+]/ atom | atom
atom: digits | "(" sum ")"
digits: /[0-9]/~1..3
"""
RECORDS = r"""
root ::= "[" opt-space (
    record ("," opt-space record)*
  )? "]"
record ::= "{" text ":" (text | "null" | root) "}"
text ::= "\"" ( [^"\\\x00-\x1F] | "\\" (["\\n] | "u" [0-9a-f]{4}) )* "\""
opt-space ::= | " " | "\n" [ \t]{0,4}
"""
RECORDS_IN_LARK = r"""
start: "[" space (record ("," space record)*)? "]"
record: "{" TEXT ":" (TEXT | "null" | start) "}"
TEXT: /"([^"\\\x00-\x1f]|\\["n]|\\\\|\\u[0-9a-f]{4})*"/
space: | " " | "\n" /[ \t]/~0..4
"""


@pytest.mark.parametrize(
    ("grammar", "accepted", "rejected"),
    [
        (ARITHMETIC, ["1+(20-3)=18\n", "1=1\n2=2\n"], ["", "1+=1\n", "1=1", "1000=1\n"]),
        (RECORDS, ["[]", '[ {"a\\n":[]},\n  {"é":null}]'], ['[{"\n":null}]', '[{"a":null},]']),
        ('root ::= "a" root | "b"', ["b", "a" * 3000 + "b"], ["a", "ba"]),
        ('root ::= root "a" | "b"', ["b", "b" + "a" * 3000], ["a", "ab"]),
        ('root ::= odd | ""\nodd ::= root "x" "x" | root', ["", "xxxx"], ["xxx"]),
        ('root ::= "a"{2} "b"{1,} "c"{,1} "d"?', ["aab", "aabbcd"], ["ab", "aa", "aabcc"]),
        (r'root ::= [ぁ-ゟ] "\u00e9" "\U0001F600" .', ["のé😀\n"], ["aé😀x", "のé😀"]),
        (r"root ::= [\]a-] [^a-z]", ["]1", "-é"], ["b1", "aa"]),
        ('root ::= "#" # not "this"', ["#"], ["#this"]),
        ('\ufeff# BOM\r\nroot ::= "a" b\r\nb ::= "b"\r\n', ["ab"], ["a\r"]),
        ('root ::= "a" | loop\nloop ::= "b" loop', ["a"], ["b"]),
        ("root ::= <|im_start|> <[1]> <|im_end|>", ["<|im_start|>" * 2], ["<|im_start|>", ""]),
        ("root ::= !<[1]>* <[1]>", ["<|im_start|>", "a\n<|im<|im_start|>"], ["<|im_start|>" * 2, "a"]),
        ('root ::= "(" ((!<|im_start|>))+ ")"', ["(<)", "(<|im_start|)"], ["()", "(a<|im_start|>)"]),
        ("root ::= (!<[1]>{2,9})+", ["ab", "<|a" * 9], ["a", "<|im_start|>"]),
        ("root ::= other+ [^<]\nother ::= !<[1]>", ["ab", "abc"], ["a", "<|im_start|>a"]),
    ],
)
def test_samples(misjudged, grammar, accepted, rejected):
    assert not misjudged(GrammarText(grammar), accepted, rejected)


@pytest.mark.parametrize(
    ("grammar", "named"),
    [
        ('root ::= "a"\nroot ::= "b"', "line 2: the rule 'root' is defined twice"),
        ('root ::= "a"\n  other', "line 2: the rule 'other' is not defined"),
        ('main ::= "a"', "no rule named 'root'"),
        ('root ::= "a" root', "no finite sentence"),
        ("root ::= []", "no finite sentence"),
        ('root ::= "a\0"', "NUL"),
        ("root ::= " + "(" * 101 + '"a"' + ")" * 101, "nest deeper"),
        ('root ::= "a"' + "{1,2}" * 101, "nest deeper"),
        ('root ::= ("a"', "expected ')'"),
        ('root ::= "a', "expected a quoted text"),
        (r'root ::= "\q"', r"unknown escape '\q'"),
        ("root ::= [z-a]", "out of order"),
        ('root ::= "a"{3,2}', "out of order"),
        ('root ::= "a" (= "b")', "lookahead"),
        ("root ::= <[49152]>", "<[49152]> is outside this model's vocabulary of 49,152 tokens"),
        ("root ::= !<unheard>", "<unheard> is not one token of this model"),
        ("", "neither EBNF"),
        ('root := "a"', "neither EBNF"),
        ('{"type": "object"}', "neither EBNF"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_name_the_fault(refusal, grammar, named):
    assert named in refusal(GrammarText(grammar))


def test_a_token_that_is_text_stands_for_that_text(vocabulary, misjudged):
    word = vocabulary.tokens.index(b" word")
    assert not misjudged(
        GrammarText(f"root ::= <[{word}]> !<[{word}]>*"), [" word", " words"], [" word word"]
    )


@pytest.mark.parametrize("token_id", [0xC3, 260])
def test_a_token_without_whole_characters_is_refused(byte_vocabulary, token_id):
    with pytest.raises(ConstraintError, match="padding, or only a part of a character"):
        lower(GrammarText(f"root ::= <[{token_id}]>"), byte_vocabulary)


@pytest.mark.parametrize(("count", "is_noted"), [("*", False), ("+", False), ("", True), ("{0,9}", True)])
def test_a_negated_token_is_noted_where_it_is_counted_in_characters(vocabulary, count, is_noted):
    notes = lower(GrammarText(f'root ::= "a"\n (!<[1]>){count}'), vocabulary).notes
    assert [(n.pointer, n.keyword, n.how) for n in notes] == [("/line:2", "!<[1]>", "narrowed")] * is_noted


@pytest.mark.parametrize(("ebnf", "in_lark"), [(ARITHMETIC, ARITHMETIC_IN_LARK), (RECORDS, RECORDS_IN_LARK)])
def test_lark_parses_random_answers(answers, ebnf, in_lark):
    outside = lark.Lark(in_lark)
    for text in answers(GrammarText(ebnf), liked='"{:[('):
        outside.parse(text)
