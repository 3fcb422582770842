import pytest
from transformers import LlamaConfig

from replicas.model.backends.cuda.memory import Memory, room_for_cache
from replicas.settings import EngineSettings

GIB = 1 << 30
LLAMA_8B = LlamaConfig(vocab_size=128256, hidden_size=4096, intermediate_size=14336)


@pytest.mark.parametrize("free", [7 * GIB, 63 * GIB])
def test_an_8b_model_keeps_about_three_gib_from_the_cache(free):
    assert 2.5 * GIB < free - room_for_cache(free, LLAMA_8B, EngineSettings("", 2), is_fused=True) < 3.5 * GIB


def test_larger_steps_and_the_general_path_keep_more():
    room = room_for_cache(63 * GIB, LLAMA_8B, EngineSettings("", 2), is_fused=True)
    assert (
        room_for_cache(63 * GIB, LLAMA_8B, EngineSettings("", 2, max_step_tokens=2048), is_fused=True)
        < room - GIB / 4
    )
    assert room_for_cache(63 * GIB, LLAMA_8B, EngineSettings("", 2), is_fused=False) < room - 10 * GIB


@pytest.mark.parametrize("fused", [True, False])
def test_a_full_gpu_has_no_room(fused):
    assert room_for_cache(GIB, LLAMA_8B, EngineSettings("", 2), fused) == 0


def test_models_that_share_a_gpu_get_the_same_room_whichever_starts_first():
    total, weights = 80 * GIB, 15 * GIB
    first = Memory(total, free=total - weights, held=weights).free_within(0.5)
    second = Memory(total, free=total // 2 - weights, held=weights).free_within(0.5)
    assert first == second
    assert 24 * GIB < first < 25 * GIB
    assert 21 * GIB < room_for_cache(first, LLAMA_8B, EngineSettings("", 2), is_fused=True) < 22 * GIB


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_share_is_never_more_than_is_free(share):
    assert Memory(80 * GIB, free=10 * GIB, held=15 * GIB).free_within(share) == 10 * GIB


def test_weights_that_fill_their_share_leave_no_room():
    free = Memory(80 * GIB, free=65 * GIB, held=15 * GIB).free_within(0.125)
    assert room_for_cache(free, LLAMA_8B, EngineSettings("", 2), is_fused=True) == 0
