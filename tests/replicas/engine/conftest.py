import pytest

from grammar_cache.compile.compiler import compile_constraint
from replicas.request import GenerationRequest, Sampling
from replicas.settings import EngineSettings
from tests.replicas.engine.inline import InlineEngine, Job


@pytest.fixture(scope="module")
def settings(tiny_model):
    return EngineSettings(tiny_model(), max_model_len=64, dtype="float32", kv_cache_bytes=1 << 20)


@pytest.fixture
def core(settings, byte_vocabulary):
    return InlineEngine(settings, byte_vocabulary)


@pytest.fixture
def job(byte_vocabulary):
    def make(constraint=None, bias=None, prompt=b"Hello", max_tokens=8, **fields):
        sampling = Sampling(logit_bias=bias or {})
        fields.setdefault("starts_text", constraint is not None)
        request = GenerationRequest(list(prompt), max_tokens, sampling=sampling, **fields)
        if constraint is None:
            return Job(request)
        return Job(request, compile_constraint(constraint, byte_vocabulary))

    return make
