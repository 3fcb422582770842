import json

import numpy as np
import pytest
from transformers import AutoTokenizer

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Regex, Schema
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.outcome import Accept
from grammar_cache.guiding.prediction import ranking_by
from replicas.settings import EngineSettings
from replicas.speculation.prompt_lookup import WINDOW, PromptText
from replicas.speculation.proposer import Proposer, SpeculationContext
from tests.conftest import TEST_MODEL

BOAT = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "rig": {"enum": ["gaff cutter", "sloop"]},
        "berth": {"type": "object", "properties": {"pier": {"type": "integer"}}},
        "afloat": {"type": "boolean"},
    },
    "required": ["name", "rig"],
}
PROMPT = "Her name is Spirit of Mystery. She lies at pier 1204, a gaff cutter."


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(TEST_MODEL)


@pytest.fixture
def draft(vocabulary, tokenizer):
    context = SpeculationContext(EngineSettings(TEST_MODEL, 512), vocabulary, tokenizer.backend_tokenizer)

    def after(text, constraint=BOAT, min_acceptance=0.01, prompt=PROMPT, salt=None):
        constraint = Schema(json.dumps(constraint)) if isinstance(constraint, dict) else constraint
        guide = constraint and Guide(
            LoadedConstraint.unpack(compile_constraint(constraint, vocabulary), vocabulary)
        )
        proposer = Proposer(context, PromptText(prompt), [], guide, salt)
        for token_id in tokenizer.encode(text):
            assert guide is None or guide.advance(
                token_id, ranking_by(np.zeros(len(vocabulary.tokens)))
            ) == Accept(token_id)
            proposer.observe(token_id)
        token_ids = proposer.propose(24, min_acceptance)
        drafted = tokenizer.decode(token_ids)
        assert tokenizer.encode(text) + token_ids == tokenizer.encode(text + drafted)
        return drafted

    return after


@pytest.mark.parametrize(
    ("so_far", "guess"),
    [
        ('{"name": "Spirit', ' of Mystery", "rig": "'),
        ('{\n  "name": "Spirit', ' of Mystery",\n  "rig": "'),
        ('{\n  "name": "x\\"y",\n  "rig": "gaff', ' cutter",\n  "berth": {\n    "pier": '),
        ('{"name": "x", "rig": "sloop", "berth": {"pier": 12', '04}, "afloat": '),
        ('{"name": "Zephyr', ""),
    ],
)
def test_a_draft_follows_the_layout_the_schema_and_the_prompt(draft, so_far, guess):
    assert draft(so_far) == guess


def test_whitespace_is_learnt_within_a_salt(draft):
    unlearnt = draft('{"name": "Spirit', salt="new")
    for _ in range(3):
        draft('{"name": "x",\n\t"rig": "sloop', salt="one")
    assert draft('{"name": "Spirit', salt="other") == unlearnt != draft('{"name": "Spirit', salt="one")


def test_other_constraints_draft_what_is_forced_and_free_text_what_repeats(draft):
    assert draft("12", Regex(r"\d\d knots from the (north|south)")).startswith(" knots from the")
    assert draft("Her name is Spirit", None).startswith(" of Mystery.")


def test_what_lies_beyond_the_scanned_window_of_a_long_prompt_is_found_too(draft):
    prompt = "Ebbe und Flut, 潮. " * WINDOW + PROMPT + " Tide in, tide out." * WINDOW
    assert draft('{"name": "Spirit', prompt=prompt) == ' of Mystery", "rig": "'
    assert draft("Her name is Spirit", None, prompt=prompt).startswith(" of Mystery.")


def test_a_draft_is_cut_where_it_becomes_too_unlikely(draft):
    assert draft('{"name": "Spirit', min_acceptance=0.7) == " of"


def test_forced_text_is_split_as_the_tokenizer_would_and_its_last_token_is_left_open(vocabulary, tokenizer):
    compiled = compile_constraint(Regex(r"Summary of the day: \w+"), vocabulary)
    guide = Guide(LoadedConstraint.unpack(compiled, vocabulary))
    proposer, forced = (
        Proposer(
            SpeculationContext(EngineSettings(TEST_MODEL, 512), vocabulary, tokenizer.backend_tokenizer),
            PromptText(""),
            [],
            guide,
        ),
        [],
    )
    while (token_id := proposer.jump_forward_token()) is not None:
        forced.append(guide.advance(token_id, ranking_by(np.zeros(len(vocabulary.tokens)))).token_id)
        proposer.observe(token_id)
    assert forced == tokenizer.encode("Summary of the day:")
