import pytest
from transformers import AutoConfig

from replicas.errors import EngineStartError
from replicas.model.runner import ModelRunner
from replicas.settings import EngineSettings

DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "factor": 16.0,
    "original_max_position_embeddings": 64,
    "short_factor": [1.0] * 4,
    "long_factor": [2.0] * 4,
}


@pytest.mark.parametrize(
    ("model_type", "overrides", "named"),
    [
        ("t5", {}, "encoder-decoder"),
        ("vit", {}, "not a causal language model"),
        ("mamba", {}, "state-space"),
        ("qwen3_next", {}, r"hybrid .*\(linear_attention\)"),
        ("llama4_text", {}, "chunked_attention"),
        ("bloom", {}, "AttentionInterface"),
        ("llama", {"quantization_config": {"quant_method": "awq"}}, "quantised"),
        ("llama", {"rope_parameters": DYNAMIC_ROPE, "max_position_embeddings": 64}, "dynamic RoPE"),
        ("llama", {"max_position_embeddings": 64}, "context of .* is 64 tokens"),
    ],
)
def test_refused_before_any_weight_is_read(tmp_path, model_type, overrides, named):
    AutoConfig.for_model(model_type, **overrides).save_pretrained(tmp_path)
    with pytest.raises(EngineStartError, match=named):
        ModelRunner(EngineSettings(str(tmp_path), max_model_len=128))


@pytest.mark.parametrize(
    ("model_type", "overrides", "named"),
    [
        ("gemma2", {}, "soft-capping"),
        ("gpt_oss", {"num_local_experts": 4}, "sinks"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "bidirectional"),
    ],
)
def test_refused_for_what_its_layers_ask(tiny_model, model_type, overrides, named):
    with pytest.raises(EngineStartError, match=named):
        ModelRunner(EngineSettings(tiny_model(model_type, **overrides), max_model_len=128))


def test_long_rope_is_served_while_it_is_static(tiny_model):
    folder = tiny_model(rope_parameters=LONG_ROPE)
    ModelRunner(EngineSettings(folder, max_model_len=64))
    with pytest.raises(EngineStartError, match=r"dynamic RoPE.*at most 64"):
        ModelRunner(EngineSettings(folder, max_model_len=65))
