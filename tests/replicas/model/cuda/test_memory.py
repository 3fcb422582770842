from dataclasses import replace

import pytest

from replicas.model.backends.cuda.memory import Memory, kv_cache_budget
from replicas.model.warm_up import largest_batch
from replicas.settings import ON_A_GPU, EngineSettings

GIB = 1 << 30
SETTINGS = EngineSettings("", 4096, **ON_A_GPU._asdict())
LOADED = Memory(80 * GIB, free=65 * GIB, held=15 * GIB)


def test_the_cache_leaves_room_for_the_measured_step_and_for_adapters_if_there_are_any():
    assert kv_cache_budget(LOADED, GIB, SETTINGS) == 61.5 * GIB
    assert kv_cache_budget(LOADED, 3 * GIB, SETTINGS) == 57.5 * GIB
    assert kv_cache_budget(LOADED, GIB, replace(SETTINGS, adapter_bytes=GIB)) == 60.5 * GIB


@pytest.mark.parametrize(
    "changes", [{}, {"max_batch_size": 8}, {"max_model_len": 100}, {"max_step_tokens": 32}]
)
def test_the_step_that_is_measured_is_as_large_as_any(changes):
    batch = largest_batch(settings := replace(SETTINGS, **changes))
    assert (len(batch.token_ids), len(batch.logit_rows)) == (
        settings.max_step_tokens,
        settings.max_logit_rows,
    )
    assert batch.positions.max() < settings.max_model_len


def test_a_full_gpu_has_no_room():
    assert kv_cache_budget(LOADED._replace(free=2 * GIB), GIB, SETTINGS) == 0


def test_models_that_share_a_gpu_get_the_same_room_whichever_starts_first():
    half = replace(SETTINGS, gpu_share=0.5)
    second = LOADED._replace(free=25 * GIB)
    assert kv_cache_budget(LOADED, GIB, half) == kv_cache_budget(second, GIB, half) == 21.5 * GIB


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_share_is_never_more_than_is_free(share):
    assert LOADED._replace(free=10 * GIB).free_within(share) == 10 * GIB


def test_weights_that_fill_their_share_leave_no_room():
    assert kv_cache_budget(LOADED, GIB, replace(SETTINGS, gpu_share=0.125)) == 0
