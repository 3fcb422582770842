import itertools
import json
import re

import numpy as np
import pytest
import xgrammar

from grammar_cache.compile.lowering import lower
from grammar_cache.compile.masks import load_masks, new_matcher
from grammar_cache.constraint import with_json_options
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.mask_grammar import mask_grammar
from grammar_cache.notations.structural_tag import read_structural_tag

SCHEMA = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
LEGACY = {
    "type": "structural_tag",
    "structures": [
        {"begin": "<fn=a>", "schema": SCHEMA, "end": "</fn>"},
        {"begin": "<fn=b>", "schema": json.dumps({"type": "null"}), "end": "</fn>"},
    ],
    "triggers": ["<fn"],
}
TEXT = {"type": "any_text"}


def of(kind, **fields):
    return {"type": kind, **fields}


def const(value):
    return of("const_string", value=value)


def sequence(*elements):
    return of("sequence", elements=list(elements))


def tag(begin, content, end):
    return of("tag", begin=begin, content=content, end=end)


def read(wanted):
    return read_structural_tag({"type": "structural_tag", "format": wanted})


def nested(depth, wrap):
    return wrap(nested(depth - 1, wrap)) if depth else const("x")


X = tag("<x>", const("1"), ";")


def triggered(**fields):
    return of("triggered_tags", **{"triggers": ["<x"], "tags": [X]} | fields)


def separated(**fields):
    return of("tags_with_separator", **{"tags": [X], "separator": ","} | fields)


def test_the_legacy_form(misjudged):
    assert not misjudged(
        read_structural_tag(LEGACY),
        ["", "just <f text <", 'a <<fn=a>{"n": 1}</fn> b <f<fn=b>null</fn>'],
        ["<fn", "<<fn", "<fn=c>null</fn>", '<fn=a>{"n": 3}</fn>', "<fn=b>null", "<fn=b>null</fn><fn"],
    )


@pytest.mark.parametrize(
    ("wanted", "accepted", "rejected"),
    [
        (sequence(const("a"), of("regex", pattern=r"\d")), ["a1"], ["a", "1"]),
        (of("or", elements=[const("a"), of("json_schema", json_schema=SCHEMA)]), ["a", '{"n":2}'], ["{}"]),
        (of("grammar", grammar='root ::= "a"+', syntax="ebnf"), ["aa"], [""]),
        (of("grammar", grammar='start: "a"+'), ["aa"], [""]),
        (of("optional", content=const("a")), ["", "a"], ["aa"]),
        (of("plus", content=const("a")), ["a", "aa"], [""]),
        (of("star", content=const("a")), ["", "aa"], ["b"]),
        (of("repeat", min=2, max=3, content=const("a")), ["aa", "aaa"], ["a", "aaaa"]),
        (of("repeat", min=2, max=-1, content=const("a")), ["a" * 50], ["a"]),
        (of("any_text", excludes=["ab"], max_chars=3, max_tokens=None), ["", "ba", "aaa"], ["aab", "aaaa"]),
        (tag("<", TEXT, ["]]", ">"]), ["<a]]", "<a]>", "<>"], ["<a]]]", "<>>", "<]]>", "<a"]),
        (tag("<", sequence(TEXT, TEXT), "/>"), ["<a/b/>"], ["</>/>"]),
        (tag("<", of("star", content=TEXT), "/>"), ["<a/b/>"], ["</>/>"]),
        (tag("<", tag("(", TEXT, ""), ">"), ["<(a>"], ["<(>>"]),
        (tag("[", triggered(), "]"), ["[a<x>1;b]"], ["[a]b]"]),
        (sequence(of("any_text", excludes=["ab"]), const("b")), ["bb", "acb"], ["ab"]),
        (triggered(excludes=["no"]), ["n<x>1;o"], ["no", "<x>1;no"]),
        (triggered(at_least_one=True), ["<x>1;", "<x>1;a<x>1;b"], ["", "a<x>1;", "<x>1;<x"]),
        (triggered(stop_after_first=True), ["a", "a<x>1;"], ["<x>1;a", "<x>1;<x>1;"]),
        (triggered(at_least_one=True, stop_after_first=True), ["<x>1;"], ["", "a<x>1;", "<x>1;a"]),
        (separated(), ["", "<x>1;,<x>1;"], ["<x>1;,", "<x>1;<x>1;", ","]),
        (separated(at_least_one=True, stop_after_first=True), ["<x>1;"], ["", "<x>1;,<x>1;"]),
        (of("dispatch", rules=[["@", const("1")], ["#", const("2")]]), ["a@1b#2c"], ["@2", "#"]),
        (of("dispatch", rules=[["@", const("1")]], loop=False), ["a", "a@1"], ["@1a"]),
        (nested(15, lambda inner: separated(tags=[tag("(", inner, ")")])), ["(),(())"], ["("]),
    ],
)
def test_formats(misjudged, wanted, accepted, rejected):
    assert not misjudged(read(wanted), accepted, rejected)


@pytest.mark.parametrize("triggers", [["aa"], ["aab"], ["aba"], ["ab", "ba"], ["aa", "b"], ["aab", "abb"]])
def test_free_text_is_what_a_scan_for_triggers_leaves(parser_of, triggers):
    wanted = triggered(triggers=triggers, tags=[tag(each, const(""), "!") for each in triggers])
    accepts = parser_of(read(wanted)).accepts
    for text in ("".join(each) for size in range(8) for each in itertools.product("ab!", repeat=size)):
        scanned = all(text.startswith("!", found.end()) for found in re.finditer("|".join(triggers), text))
        assert accepts(text) == scanned, text


def test_every_trigger_in_a_random_answer_opens_a_valid_structure(answers):
    wanted = LEGACY | {"structures": [{"begin": "<<a", "schema": SCHEMA, "end": "!"}], "triggers": ["<<"]}
    texts = answers(read_structural_tag(wanted), liked="<", count=12)
    calls = [call for text in texts for call in text.split("<<")[1:]]
    assert calls
    for call in calls:
        arguments, end, _ = call.partition("!")
        assert (arguments[0], end) == ("a", "!")
        assert json.loads(arguments[1:]) in ({"n": 1}, {"n": 2})


def test_a_random_answer_has_its_end_once(answers):
    for text in answers(read(tag("[", TEXT, "..")), liked="."):
        assert text.index("..") == len(text) - 2


def test_masks_narrow_after_a_trigger(vocabulary):
    wanted = read(triggered(triggers=["<function="], tags=[tag("<function=", const("7"), ";")]))
    matcher = new_matcher(load_masks(mask_grammar(lower(wanted, vocabulary).grammar), vocabulary))
    bitmask = xgrammar.allocate_token_bitmask(1, len(vocabulary.tokens))
    assert matcher.accept_string("Calling <function=")
    matcher.fill_next_token_bitmask(bitmask)
    allowed = np.flatnonzero(np.unpackbits(bitmask.numpy().view(np.uint8), bitorder="little"))
    assert [vocabulary.tokens[token_id] for token_id in allowed] == [b"7"]


def test_options_reach_every_schema(misjudged):
    in_lark = of("grammar", grammar=f"start: %json {json.dumps(SCHEMA)}")
    constraint = with_json_options(
        read(
            of(
                "plus",
                content=of(
                    "or", elements=[sequence(const("a"), in_lark), of("json_schema", json_schema=SCHEMA)]
                ),
            )
        ),
        disable_any_whitespace=True,
        disable_additional_properties=False,
    )
    assert not misjudged(constraint, ['a{"n":1,"m":0}{"n":1,"m":0}'], ['a{"n": 1}', '{"n": 1}'])


def test_notes_point_into_the_tag_wherever_a_schema_stands(vocabulary):
    schema = of("json_schema", json_schema={"type": "string", "label": 1})
    assert [note.pointer for note in lower(read(sequence(schema, schema)), vocabulary).notes] == [
        "/format/elements/0/json_schema/label",
        "/format/elements/1/json_schema/label",
    ]


@pytest.mark.parametrize(
    ("wanted", "named"),
    [
        (of("json_schema", json_schema={"type": 1}), "In /format/json_schema: Schema keyword 'type'"),
        (tag("", of("json_schema", json_schema=False), ""), "In /format/content/json_schema: "),
        (of("grammar", grammar="root ::= a"), "In /format/grammar: The EBNF grammar"),
        (of("grammar", grammar='start: %json {"type": 1}'), "In /format/grammar/line:1: Schema"),
    ],
)
def test_the_compilers_refusals_point_into_the_tag(refusal, wanted, named):
    assert refusal(read(wanted)).startswith(named)


@pytest.mark.parametrize(
    ("wanted", "named"),
    [
        (of("any_tokens"), "token-level format 'any_tokens'"),
        (tag(of("token", token=1), TEXT, "a"), "/format/begin is the token-level format"),
        (of("qwen_xml_parameter", json_schema={}), "qwen_xml_parameter"),
        (of("json_schema", json_schema={}, style="qwen_xml"), '/format/style is "qwen_xml"'),
        (of("json_schema", json_schema={}, any_order=True), "/format/any_order"),
        (of("json_schema", json_schema={}, excludes=["a"]), "/format/excludes"),
        (of("json_schema", json_schema={}, max_whitespace_cnt=1), "/format/max_whitespace_cnt"),
        (of("json_schema", json_schema=[]), "must be a JSON Schema"),
        (of("any_text", max_tokens=5), "/format/max_tokens"),
        (of("any_text", exclude=["a"]), "/format/exclude is not a known field"),
        (of("any_text", excludes=[""]), "empty string"),
        (of("any_text", excludes=["a" * 201]), "limit of 200"),
        (tag("", sequence(*[TEXT] * 101), "a" * 100), "limit of 10,000"),
        (of("grammar", grammar='root ::= "a"', syntax="lark"), "/format/syntax"),
        (of("repeat", min=2, max=1, content=TEXT), "/format/max must be from 2"),
        (of("repeat", min=True, max=1, content=TEXT), "/format/min must be an integer"),
        (sequence(const("a"), {}), "/format/elements/1/type is missing"),
        (tag("a", TEXT, []), "/format/end is empty"),
        (triggered(triggers=["<y"]), "/format/tags/0/begin starts with none of the triggers"),
        (triggered(tags=[const("<x")]), "/format/tags/0/type"),
        (of("dispatch", rules=[["", TEXT]]), "/format/rules/0 must be a pair"),
        (nested(40, sequence), "nests deeper"),
        (sequence(*[const("a")] * 5000), "limit of 5,000 formats"),
        ("text", "/format must be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field(wanted, named):
    with pytest.raises(ConstraintError, match=re.escape(named)):
        read(wanted)


def test_the_two_forms_do_not_mix():
    with pytest.raises(ConstraintError, match="/structures is not a known field"):
        read_structural_tag(LEGACY | {"format": TEXT})
