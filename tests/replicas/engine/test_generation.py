"""Whatever happens to an answer, its drafts go on from the tokens that it really has."""

import json

import pytest
import torch

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.engine.generation import Generation
from replicas.engine.job import Job, Sampled
from replicas.request import Delivered, GenerationRequest
from replicas.scheduling.pages import PagePool
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Group
from replicas.settings import EngineSettings
from replicas.speculation.proposer import SpeculationContext

PROMPT = list(b"We have 24000 eggs.")


@pytest.fixture
def draft_after(tiny_model, byte_vocabulary):
    def run(delivered, sampled):
        schema = Schema(json.dumps({"type": "array", "items": {"type": "integer", "multipleOf": 12}}))
        loaded = LoadedConstraint.unpack(compile_constraint(schema, byte_vocabulary), byte_vocabulary)
        scheduler = Scheduler(PagePool(8, 16), max_batch_size=1, max_step_tokens=64)
        speculation = SpeculationContext(EngineSettings(tiny_model(), 128), byte_vocabulary)
        generation = Generation(
            Job(GenerationRequest(PROMPT, 100), loaded), 0, Group(), scheduler, speculation
        )
        scheduler.add(generation.sequence)
        list(generation.start(Delivered(answer=list(delivered))))
        for token_id in sampled:
            scheduler.commit(scheduler.schedule())
            generation.advance(
                (), [Sampled(token_id, torch.zeros(270), *generation.draws(()), {token_id: 0}, 0)]
            )
        return bytes(generation.sequence.tokens[len(PROMPT) :]), bytes(generation.propose(3, 0.01))

    return run


def test_after_a_rewind(draft_after):
    assert draft_after(b"", b"[25]4") == (b"[24", b"000")


def test_after_a_resume(draft_after):
    assert draft_after(b"[24", b"") == (b"[24", b"000")
