"""The whole engine on the GPU's path: graphs, masks and sampling together."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Regex
from replicas.events import Content
from replicas.request import GenerationRequest, Sampling
from replicas.settings import EngineSettings
from tests.replicas.engine.inline import InlineEngine, Job


@pytest.fixture
def settings(tiny_model):
    folder = tiny_model(num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1)
    return EngineSettings(folder, 64, "float32", kv_cache_bytes=1 << 16)


def job(vocabulary, pattern, **sampling):
    request = GenerationRequest(list(b"Tide"), 40, sampling=Sampling(**sampling))
    return Job(request, compile_constraint(Regex(pattern), vocabulary))


def answers(core, jobs):
    texts = dict.fromkeys(jobs, "")
    for each in jobs:
        core.add(each)
    while core.has_work:
        progress = core.step()
        assert not progress.failures
        for each, events in progress.events.items():
            texts[each] += "".join(event.text for event in events if isinstance(event, Content))
    return list(texts.values())


@pytest.mark.usefixtures("gpu_path")
def test_drafted_answers_equal_those_of_the_plain_model(settings, byte_vocabulary):
    jobs = [
        job(byte_vocabulary, r"[a-z]{2} is [a-z]{2}", temperature=0),
        job(byte_vocabulary, r"\d ebb \d\d", top_p=0.9, repetition_penalty=1.3),
    ]
    expected = answers(InlineEngine(replace(settings, optimisations=frozenset()), byte_vocabulary), jobs)
    assert answers(InlineEngine(settings, byte_vocabulary), jobs) == expected
    assert list(map(len, expected)) == [8, 8]


@pytest.mark.cuda
def test_a_step_waits_for_the_gpu_only_at_its_own_event(settings, byte_vocabulary):
    core = InlineEngine(settings, byte_vocabulary)
    core.add(job(byte_vocabulary, r"[a-z]{30}", temperature=0))
    core.add(
        job(byte_vocabulary, r"(\d ebb ){5}", top_k=5, top_p=0.9, repetition_penalty=1.3, logit_bias={0: 1})
    )
    core.step()
    with patch.object(
        torch.cuda.Event, "synchronize", autospec=True, side_effect=torch.cuda.Event.synchronize
    ) as wait:
        torch.cuda.set_sync_debug_mode("error")  # which a wait for an event does not set off
        try:
            for _ in range(3):
                core.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert 2 <= wait.call_count <= 4, "a step that stops running ahead also waits for the one before it"
