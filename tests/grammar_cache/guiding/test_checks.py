"""What the guide does when the model wants something that a mask lets through and the constraint does not."""

import json

import pytest

from benchmarks.judge import is_valid
from grammar_cache.constraint import Regex
from grammar_cache.errors import InvalidAnswerError
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.judge import MAX_DEPTH
from grammar_cache.guiding.walk import at_random

UNIQUE = {"type": "array", "uniqueItems": True, "minItems": 2}


@pytest.mark.parametrize(
    ("schema", "wanted", "kept"),
    [
        (UNIQUE | {"items": {"type": "integer"}}, "[4, 4]", "[4, "),
        (UNIQUE | {"items": {"enum": ["port", "starboard"]}}, '["port", "port"]', '["port", "starboard"]'),
        (UNIQUE | {"items": {"type": "string"}}, '["a", "\\u0061"]', '["a", "\\u0061'),
        (UNIQUE, '[{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]', '[{"a": 1, "b": 2}, {"b": 2, "a": 1.0'),
        ({"type": "integer", "multipleOf": 12}, "25", "24"),
        ({"type": "object"}, '{"k": 1, "k": 2}', '{"k": 1, "k'),
        ({"type": "string", "maxLength": 7}, '"northern lights"', '"norther"'),
        ({"type": "string", "minLength": 5}, '"ab"', '"ab'),
        ({"type": "integer", "maximum": 300}, "1300", "130"),
        ({"type": "array", "maxItems": 9}, "[1,2,3,4,5,6,7,8,9,10]", "[1,2,3,4,5,6,7,8,9"),
    ],
)
def test_the_model_chooses_again(author, schema, wanted, kept):
    writer = author(schema)
    answer = writer.wanting(wanted, bounded=False)
    assert answer.ended
    assert is_valid(answer.text, schema)
    assert answer.text.startswith(kept)
    assert writer.guide.state.intervention is None


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        ({"type": "integer", "multipleOf": 99991}, "2500"),
        ({"type": "array", "items": {"type": "integer"}, "maxItems": 1, "contains": {"const": 7654}}, "[1]"),
    ],
)
def test_a_value_that_the_model_cannot_find_is_substituted_and_marked(author, schema, wanted):
    fields = {"note": {"type": "string"}, "x": schema, "after": {"type": "string"}}
    schema = {"properties": fields, "required": list(fields)}
    writer = author(schema)
    answer = writer.wanting(f'{{"note": "kept", "x": {wanted}, "after": "its own"}}', bounded=False)
    assert is_valid(answer.text, schema)
    assert [json.loads(answer.text)[key] for key in ("note", "after")] == ["kept", "its own"]
    assert writer.guide.state.intervention == "substituted"


@pytest.mark.parametrize("first", ["closed_early", "substituted"])
def test_an_answer_that_was_both_closed_early_and_substituted_says_substituted(author, first):
    guide = Guide(author(Regex("a+")).loaded)
    for intervention in (first, "closed_early" if first == "substituted" else "substituted", None):
        guide.replay([], intervention)
    assert guide.state.intervention == "substituted"


def test_what_is_certain_is_never_taken_back(author, small_vocabulary):
    schema = {"type": "array", "items": {"type": "integer", "multipleOf": 37}, "uniqueItems": True}
    writer, taken_back = author(schema | {"minItems": 1}, small_vocabulary), 0
    for seed in range(20):
        history = []
        sampler = at_random(small_vocabulary, seed)

        def preference(token_ids, history=history, sampler=sampler):
            history.append((list(token_ids), writer.guide.state.certain))
            return sampler(token_ids)

        answer = writer.write(preference, 40)
        assert all(answer.token_ids[:certain] == token_ids[:certain] for token_ids, certain in history)
        taken_back += any(answer.token_ids[: len(token_ids)] != token_ids for token_ids, _ in history)
    assert taken_back


def test_a_valid_answer_passes_untouched_and_plain_text_is_certain_at_once(author):
    writer = author({"properties": {"a": {"type": "string"}, "n": {"multipleOf": 5}}})
    assert writer.wanting('{"a": "🌊 \\"é\\"", "n": 25}').text == '{"a": "🌊 \\"é\\"", "n": 25}'
    cut = writer.wanting('{"a": "still going on and on"}', budget=6, bounded=False)
    assert writer.guide.state.certain == len(cut.token_ids) == 6


def test_nesting_stops_where_readers_of_json_would(author):
    answer = author({"type": "array"}).wanting("[" * 300 + "]" * 300, budget=400)
    json.loads(answer.text)
    assert MAX_DEPTH - 2 <= len(answer.text) - len(answer.text.lstrip("[")) <= MAX_DEPTH


def test_no_mask_offers_a_control_token_or_an_early_end(author, vocabulary):
    writer = author({"type": "string", "minLength": 10})
    top_logits = {*vocabulary.control_tokens}
    bias = [100.0 * (token_id in top_logits) for token_id in range(len(vocabulary.tokens))]
    answer = writer.at_random(0, 30, bias)
    assert top_logits.isdisjoint(answer.token_ids)
    assert len(json.loads(answer.text)) >= 10


def test_validating_an_unfinished_answer_fails(author):
    with pytest.raises(InvalidAnswerError):
        Guide(author(Regex("a+")).loaded).state.validate("")


def test_a_model_that_loves_whitespace_soon_runs_out_of_it(author, vocabulary):
    bias = [30.0 * (token == b"\n") + 20 * (token == b"\t") for token in vocabulary.tokens]
    writer = author({"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]})
    answer = writer.write(at_random(vocabulary, 0, bias), 45, bounded=False)
    assert answer.ended
    assert "\n" + "\t" * 8 + '"' in answer.text
