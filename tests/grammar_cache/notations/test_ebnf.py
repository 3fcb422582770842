import lark
import pytest

from grammar_cache.constraint import GrammarText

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
        ("", "neither EBNF"),
        ('root := "a"', "neither EBNF"),
        ('{"type": "object"}', "neither EBNF"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_name_the_fault(refusal, grammar, named):
    assert named in refusal(GrammarText(grammar))


@pytest.mark.parametrize(("ebnf", "in_lark"), [(ARITHMETIC, ARITHMETIC_IN_LARK), (RECORDS, RECORDS_IN_LARK)])
def test_lark_parses_random_answers(answers, ebnf, in_lark):
    outside = lark.Lark(in_lark)
    for text in answers(GrammarText(ebnf), liked='"{:[('):
        outside.parse(text)
