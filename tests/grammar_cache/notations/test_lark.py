import itertools
import json

import lark
import pytest

from grammar_cache.compile.lowering import lower
from grammar_cache.constraint import GrammarText
from grammar_cache.notations.lark.gaps import MAX_GAP
from grammar_cache.notations.lark.syntax import library_terminals
from tests.grammar_cache.notations.lark_oracle import parses

CALCULATOR = r"""
// Assignments, with comments.
?start: statement+
statement: NAME "=" sum ";" -> assign
?sum: product
    | sum "+" product   -> add

    # A blank line and a comment may come before a bar.
    | sum "-" product
!product.2: _atom ["*" _atom]
_atom: NUMBER | NAME | TEXT | "(" sum ")"
TEXT: "'" /.*?/ "'"
%import common.CNAME -> NAME
%import common (NUMBER, WS, SH_COMMENT)
%ignore WS
%ignore SH_COMMENT
"""
QUERY = r"""
start: "select "i columns " from " TABLE [" limit " DIGIT~1..2]
columns: COLUMN (", " COLUMN)~0..2 | "*"
COLUMN.2: ("a".."c" | "_")+
TABLE: /users|orders/i
DIGIT: "0".."9"
"""
CALL = """
start: "<call>" arguments "</call>"
arguments: %json {
  "type": "object",
  "properties": {"n": {"type": "integer", "multipleOf": 7}},
  "required": ["n"], "label": 1
}
"""


@pytest.mark.parametrize(
    ("grammar", "accepted", "rejected"),
    [
        (CALCULATOR, [" x = 1.5*(y + 'a b'); # end", "a=# why\n1;"], ["x=1 2;", "x=#1;", "x='a'b';"]),
        (
            QUERY,
            ["SeLeCt a_, b from USERS limit 10"],
            ["select a, a, a, a from users", "select d from users"],
        ),
        (CALL, ['<call>{"n": 14}</call>'], ['<call>{"n": 15}</call>', '<call>{"n": 7, "m": 1}</call>']),
        ('A: "a"\nfirst: A second\nsecond: "b"', ["ab"], ["b", "a"]),
        ('other: "b"\nstart: "a"', ["a"], ["b"]),
        ('start: "a"{2} "b"{,1} "c"{1,} "d"~2', ["aacdd", "aabccdd"], ["acdd", "aabbcdd", "aacd"]),
        ('start: start "a" | "b" start | ', ["", "bbaa"], ["ab"]),
        ("start: 'a' my-rule\nmy-rule: \"\\n\\u00e9\\\\\"", ["a\né\\"], ["a"]),
        (r"start: /a.\/b/s /./u", ["a\n/bc"], ["a\n/b\n"]),
        ('\ufeffstart: "a" \\\r\n "b"\r\n  | "c" // d\r\n', ["ab", "c"], ["a", "cd"]),
        ('%llguidance {}\nstart: "#" "//"', ["#//"], ["#"]),
        ('start: AB\nAB: "a" "b"\n%ignore " "', [" ab "], ["a b"]),
        ('start: "a" %json {"const": 1}\n%ignore " "', ["a 1 "], ["a 2"]),
        ("start: /.{1,9000}/", ["a" * 9000], ["", "a" * 9001]),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_samples(misjudged, grammar, accepted, rejected):
    assert not misjudged(GrammarText(grammar), accepted, rejected)


@pytest.mark.parametrize(
    ("grammar", "texts"),
    [
        (
            'start: pair{"a", list{B}}\npair{x, y}: x "=" y\nlist{x}: x ("," x)*\nB: "b"',
            ["a=b,b", "a=", "b=a"],
        ),
        ('start: A | x\nx: "x"\nA: "a"\n%extend A: "ab"\n%extend x: "y"', ["a", "ab", "x", "y", "b"]),
        ("start: INT\n%import common.INT\n%override INT: /[01]+/", ["10", "12"]),
        ("start: /a +  # some\n [ #] b\\ c\n/x", ["aa b c", "a#b c", "a +"]),
        ("start: /[]a]{,2}(?#no more)b/", ["b", "]ab", "aaab"]),
        (r"start: /\w\d\s./", ["é٣\x1c\r", "a1 \n", "a1\ufeffa"]),
        (r'start: "ski"i /[^k]/i', ["SKIa", "\u017f\u212a\u0131a", "ski\u212a"]),
        (r"start: /a$/ /\n/* | /b$/m /\n/ /^c/m", ["a", "a\n", "a\n\n", "b\nc"]),
        ("start: STRING | LONG_STRING\n%import python (STRING, LONG_STRING)", ["r'\\''", "'''a'''", "'''"]),
        ('start: "a" WS "b"\n%import unicode.WS', ["a\xa0b", "ab"]),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_features_mean_what_they_do_in_lark(parser_of, grammar, texts):
    outside, ours = lark.Lark(grammar), parser_of(GrammarText(grammar))
    verdicts = [parses(outside, text) for text in texts]
    assert list(map(ours.accepts, texts)) == verdicts
    assert set(verdicts) == {True, False}


def test_a_declared_terminal_is_never_written_and_a_note_says_so(vocabulary, misjudged):
    grammar = GrammarText('start: "a" | _INDENT "b"\n%declare _INDENT')
    assert not misjudged(grammar, ["a"], ["b", " b"])
    (note,) = lower(grammar, vocabulary).notes
    assert (note.pointer, note.keyword, note.how) == ("/line:2", "%declare", "narrowed")


def test_ignored_text_is_bounded_even_between_empty_terminals(misjudged):
    grammar = GrammarText('start: "a" (/x*/ | "")* "b"\n%import common.WS\n%ignore WS')
    assert not misjudged(grammar, [f"a{' ' * MAX_GAP}b", "a x x b"], [f"a{' ' * (MAX_GAP + 1)}b"])


@pytest.mark.parametrize(
    ("grammar", "named"),
    [
        ('start: "a"\nstart: "b"', "line 2: 'start' is defined twice"),
        ('start: "a"\nunused: other', "line 2: 'other' is not defined"),
        ("start: INT", "add '%import common.INT'"),
        ('start: "a" start', "no finite sentence"),
        ('A: "a"', "there is no rule"),
        ('start: "a\0"', "NUL"),
        ("start: " + "[" * 101 + "]" * 101, "nest deeper"),
        ('start: ("a"]', "expected ')'"),
        ("start: list\nlist{x}: x+", "line 1: 'list' takes 1 in braces, but is given 0"),
        ('start: a{("x" "y")}\na{x}: x', "a template's argument cannot be a group"),
        ("start: list{start}", "'list' is not defined"),
        ('start: a{"x"}\na{x}: x | a{a{x}}', "templates are used in more than 1,000 ways"),
        ('start: "a"\n%extend other: "b"', "line 2: 'other' must be defined before %extend"),
        ('start: "a"\n%include other', "line 2: directives other than"),
        ('start: %regex {"substring_chars": "ab"}', "%regex"),
        ('%llguidance {"no_forcing": true}\nstart: "a"', "%llguidance"),
        ("start[lazy]: /a+/", "rule attributes are not supported: [lazy]"),
        ("start: <|im_end|>", "special tokens are not supported: <|im_end|>"),
        ("start: @other", "@other"),
        ("start: /a/ & /b/", "operators on terminals"),
        ("%import .local.NAME", "one of common, unicode, python, lark"),
        ("%import common.NAME", "'common' has no terminal 'NAME'"),
        ('start: A\nA: "a" A?', "line 2: the terminal 'A' is recursive"),
        ('start: "a"\nA: start', "line 2: a terminal or %ignore cannot use the rule 'start'"),
        ("start: A\nA: %json {}", "%json belongs in a rule"),
        ("start: %json {]", "usable JSON"),
        ('\nstart: %json {"items": {"type": 1}}', "In /line:2: Schema keyword 'type' at /items/type"),
        ("start: /a/il", "the flag 'l'"),
        (r"start: /(a)\1/", "backreferences"),
        ('start: /(?!b)/ "a"', "a lookaround or an anchor must not match empty text"),
        ("start: /a(?<=a(?=b))b/", "looks ahead inside a lookbehind"),
        (r"start: /\ba/ %json {}", "%json cannot be used with a lookbehind"),
        ("start: /(a/", "missing ')'"),
        ('start: "/*" /.*?/ "*/"', "lazy"),
        (r'start: "\d"', r"unknown escape '\d'"),
        ('start: "ab".."c"', "one character"),
        ('start: "b".."a"', "out of order"),
        ('start: "a"~3..2', "out of order"),
        ('start: T0\nT40: "a"\n' + "".join(f"T{n}: T{n + 1} T{n + 1}\n" for n in range(40)), "written out"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_name_the_fault(refusal, grammar, named):
    assert named in refusal(GrammarText(grammar))


def test_notes_point_into_the_schema_on_its_line(vocabulary):
    assert "/line:3/label" in [note.pointer for note in lower(GrammarText(CALL), vocabulary).notes]


def test_options_reach_the_schema(misjudged):
    grammar = GrammarText(CALL, disable_any_whitespace=True, disable_additional_properties=False)
    assert not misjudged(grammar, ['<call>{"n":7,"m":1}</call>'], ['<call>{"n": 7}</call>'])


def test_common_terminals_are_those_of_lark(parser_of):
    alphabets = ["1.e-", 'a"\\\n', "/*#\n", "_Z1", " \t\r\n"]
    texts = ["/***/", "/*/*/", "/**/*/", "-1.e+1", '"\\\\""'] + [
        "".join(each)
        for some in alphabets
        for size in range(5)
        for each in itertools.product(some, repeat=size)
    ]
    for name in (name for name in library_terminals("common") if not name.startswith("_")):
        grammar = f"start: {name}\n%import common.{name}"
        outside, ours = lark.Lark(grammar, parser="lalr"), parser_of(GrammarText(grammar))
        assert [text for text in texts if ours.accepts(text) != parses(outside, text)] == [], name


@pytest.mark.parametrize("grammar", [CALCULATOR, QUERY], ids=["calculator", "query"])
def test_lark_parses_random_answers(answers, grammar):
    outside = lark.Lark(grammar)
    for text in answers(GrammarText(grammar), liked="=;'(+\n,1"):
        outside.parse(text)


def test_random_answers_meet_the_schema(answers):
    for text in answers(GrammarText(CALL)):
        assert json.loads(text.removeprefix("<call>").removesuffix("</call>"))["n"] % 7 == 0
