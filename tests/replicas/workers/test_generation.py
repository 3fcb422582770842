"""An answer's drafts follow the tokens that it really has, and a row record is as good as a whole row."""

import json

import numpy as np
import pytest
import torch

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import walk
from replicas.events import Finish
from replicas.request import Delivered, GenerationRequest
from replicas.settings import EngineSettings
from replicas.workers.row import SampledRow
from tests.replicas.engine.inline import joined, speculation
from tests.replicas.workers.scripted import ScriptedEngine

PROMPT = list(b"We have 24000 eggs.")


@pytest.fixture
def draft_after(tiny_model, byte_vocabulary):
    def run(delivered, sampled):
        schema = Schema(json.dumps({"type": "array", "items": {"type": "integer", "multipleOf": 12}}))
        engine = ScriptedEngine(speculation(EngineSettings(tiny_model(), 128), byte_vocabulary))
        request = GenerationRequest(PROMPT, 100, delivered=(Delivered(answer=list(delivered)),))
        engine.start(request, compile_constraint(schema, byte_vocabulary))
        for token_id in sampled:
            engine.step(torch.zeros(270).index_fill_(0, torch.tensor(token_id), 1), min_acceptance=0.01)
        return bytes(engine.tokens[len(PROMPT) :]), bytes(engine.verdict.spec_token_ids[:3])

    return run


def test_after_a_rewind(draft_after):
    assert draft_after(b"", b"[25,4, 24") == (b"[24, 24", b"000")


def test_after_a_resume(draft_after):
    assert draft_after(b"[24", b"") == (b"[24", b"000")


@pytest.mark.parametrize("asks", [{}, {"top_logprobs": 0}, {"wants_fields": True}])
@pytest.mark.parametrize("seed", range(6))
def test_a_token_beyond_the_record_is_found_by_sampling_again(
    tiny_model, byte_vocabulary, monkeypatch, seed, asks
):
    """The model ranks quotes and brackets last, so no token that closes a value is among the drawn."""
    text = {"type": "string", "maxLength": 3}
    schema = {"type": "object", "properties": {"a": text, "b": {"type": "string"}}, "required": ["a", "b"]}
    compiled = compile_constraint(Schema(json.dumps(schema)), byte_vocabulary)

    def logits_after(output):
        logits = np.random.default_rng([seed, *output]).normal(size=270).astype(np.float32)
        logits[list(b'"]}')] -= 3
        return logits

    guide = Guide(LoadedConstraint.unpack(compiled, byte_vocabulary), 30)
    expected = walk(guide, byte_vocabulary, logits_after, 30)

    settings = EngineSettings(tiny_model(), 128, optimisations=frozenset())
    engine, resamples = ScriptedEngine(speculation(settings, byte_vocabulary)), []
    add_resample = SampledRow.add_resample
    monkeypatch.setattr(
        SampledRow, "add_resample", lambda *arguments: resamples.append(add_resample(*arguments))
    )
    monkeypatch.setattr("grammar_cache.guiding.look_ahead.LookAhead.needs_likelihood", False)
    events = engine.start(
        GenerationRequest(PROMPT, 30, starts_text=True, on_repetition="allow", **asks), compiled
    )
    while not (events and isinstance(events[-1], Finish)):
        events += engine.step(torch.from_numpy(logits_after(engine.tokens[len(PROMPT) :])))
    assert joined(events, "token_ids") == expected.token_ids and resamples
    if "wants_fields" in asks:
        logits = [logits_after(expected.token_ids[:at])[each] for at, each in enumerate(expected.token_ids)]
        assert [each.logit for each in joined(events, "evidence")] == logits
