"""The whole engine on the GPU's path: graphs, masks and sampling together."""

import warnings
from dataclasses import replace

import pytest
import torch

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Regex
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.engine.core import EngineCore
from replicas.engine.job import Job
from replicas.events import Content
from replicas.request import GenerationRequest, Sampling
from replicas.settings import EngineSettings


@pytest.fixture
def settings(tiny_model):
    folder = tiny_model(num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1)
    return EngineSettings(folder, 64, "float32", kv_cache_bytes=1 << 16)


def job(vocabulary, pattern, **sampling):
    request = GenerationRequest(list(b"Tide"), 40, sampling=Sampling(**sampling))
    return Job(request, LoadedConstraint.unpack(compile_constraint(Regex(pattern), vocabulary), vocabulary))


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
    expected = answers(EngineCore(replace(settings, optimisations=frozenset()), byte_vocabulary), jobs)
    assert answers(EngineCore(settings, byte_vocabulary), jobs) == expected
    assert list(map(len, expected)) == [8, 8]


@pytest.mark.cuda
def test_a_step_waits_for_the_gpu_once(settings, byte_vocabulary):
    core = EngineCore(settings, byte_vocabulary)
    core.add(job(byte_vocabulary, r"[a-z]{30}", temperature=0))
    core.add(
        job(byte_vocabulary, r"(\d ebb ){5}", top_k=5, top_p=0.9, repetition_penalty=1.3, logit_bias={0: 1})
    )
    core.step()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            for _ in range(3):
                core.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(each.message) for each in caught) == 3
