"""What jsonschema-rs would swallow, or never finish."""

import inspect
import json
import sys
from contextlib import suppress

import pytest

from grammar_cache.errors import ConstraintError
from grammar_cache.regular.dfa import Dfa
from grammar_cache.schema import evaluator
from grammar_cache.schema.checks import Valid
from grammar_cache.schema.last_check import original_schema_check
from grammar_cache.schema.reader import read_schema
from grammar_cache.schema.validator import Validator
from tests.grammar_cache.schema.harness import Lowered

SLOW = r"^(a*)*\1b$"


def normalised(schema):
    document = read_schema(json.dumps(schema))
    return Valid(Validator(document), (document.root,))


def original(schema):
    return original_schema_check(json.dumps(schema), read_schema(json.dumps(schema)))


both = pytest.mark.parametrize("check_of", [normalised, original])


def assert_too_complex(monkeypatch, check, value):
    monkeypatch.setattr(evaluator, "MAX_SECONDS", 0.02)
    with pytest.raises(ConstraintError) as caught:
        check.passes(json.dumps(value))
    assert caught.value.code == "constraint_too_complex"


def break_automata(monkeypatch, error):
    def accepts(_dfa, _text):
        raise error

    monkeypatch.setattr(Dfa, "accepts", accepts)


@both
@pytest.mark.parametrize("error", [MemoryError, RecursionError, ValueError, KeyboardInterrupt])
def test_an_error_in_a_keyword_is_raised_and_is_no_verdict(monkeypatch, check_of, error):
    check = check_of({"not": {"pattern": "^a"}})
    with monkeypatch.context() as patches, pytest.raises(error):
        break_automata(patches, error)
        check.passes('"a"')
    assert check.passes('"b"') and not check.passes('"a"')


def test_an_error_in_a_keyword_ends_the_compile(monkeypatch):
    break_automata(monkeypatch, MemoryError)
    with pytest.raises(MemoryError):
        Lowered({"enum": ["a", "OK"], "not": {"pattern": "^[a-z]+$"}})


def test_a_nearly_full_stack_gives_no_wrong_verdict():
    verdict, limit = original({"not": {"pattern": "^a"}}).evaluator.verdict, sys.getrecursionlimit()
    depth, verdicts = len(inspect.stack(0)), set()
    for room in range(40):
        try:
            with suppress(RecursionError):
                sys.setrecursionlimit(depth + room)
                verdicts.add(verdict("a"))
        finally:
            sys.setrecursionlimit(limit)
    assert verdicts == {False}


@both
@pytest.mark.parametrize("keyword", ["allOf", "anyOf"])
def test_a_chain_of_doubled_references_is_validated(check_of, keyword):
    links = {str(n): {keyword: [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(45)}
    check = check_of({"$ref": "#/$defs/0", "$defs": links | {"45": {"multipleOf": 2}}})
    assert check.passes("2") and not check.passes("3")


@both
def test_a_recursive_union_is_validated_at_depth(check_of):
    nested = {"type": "array", "items": {"$ref": "#"}}
    check = check_of({"oneOf": [nested | {"contains": {"const": "x"}}, nested, {"type": "integer"}]})
    assert check.passes("[" * 64 + "1" + "]" * 64) and not check.passes("[" * 64 + "1.5" + "]" * 64)


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf", "if"])
@pytest.mark.parametrize("nullable", [False, True])
def test_nested_unevaluated_properties_are_stopped(monkeypatch, keyword, nullable):
    schema = {}
    for _ in range(32):
        beside = {"properties": {"a": {}}, "unevaluatedProperties": False, "nullable": nullable}
        schema = {keyword: schema if keyword == "if" else [schema], **beside}
    assert_too_complex(monkeypatch, original(schema), {"a": 1})


@pytest.mark.parametrize(
    "wide",
    [
        {"anyOf": [{"const": -n} for n in range(1, 1000)]},
        {"allOf": [*({"minimum": -n} for n in range(1000)), False]},
        {"enum": [[n] for n in range(5000)]},
        {"patternProperties": {f"^{n}[ab]*$": False for n in range(150)}},
    ],
    ids=["anyOf", "allOf", "enum", "patternProperties"],
)
def test_a_wide_schema_over_many_items_is_stopped(monkeypatch, wide):
    items = [{"9": 1}] * 40_000 if "patternProperties" in wide else list(range(40_000))
    for check in filter(None, [normalised({"contains": wide}), original({"contains": wide})]):
        assert_too_complex(monkeypatch, check, items)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"contains": {"pattern": SLOW}}, ["a" * 40 + str(n) for n in range(5000)]),
        ({"patternProperties": {SLOW: {"type": "null"}}}, {"a" * 40 + str(n): None for n in range(5000)}),
        ({"pattern": r"(?=[^x]*\d)(.)\1"}, "é" * 90_000),
    ],
    ids=["many texts", "many keys", "one long text"],
)
def test_backtracking_is_stopped(monkeypatch, schema, value):
    assert_too_complex(monkeypatch, original(schema) or normalised(schema), value)


@both
def test_a_long_text_gets_all_its_steps(check_of):
    check = check_of({"pattern": r"(b)\1"})
    assert check.passes(json.dumps("a" * 20_000 + "bb")) and not check.passes(json.dumps("a" * 20_000))
