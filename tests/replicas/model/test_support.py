import shutil

import pytest
from transformers import AutoConfig

from replicas.errors import EngineStartError
from replicas.model.architectures.support import check_support
from replicas.model.runner import ModelRunner
from replicas.settings import EngineSettings
from tests.replicas.model.architectures import YARN

DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}


@pytest.mark.parametrize(
    ("model_type", "overrides", "named"),
    [
        ("t5", {}, "encoder-decoder"),
        ("vit", {}, "not a causal language model"),
        ("mamba2", {"num_hidden_layers": 1}, "state-space layers alone"),
        ("jamba", {"num_hidden_layers": 8}, "recurrent or convolutional layer"),
        ("zaya", {}, "recurrent or convolutional layer"),  # it shifts its keys and values by a token
        ("llama4_text", {}, "chunked_attention"),
        ("bloom", {}, "AttentionInterface"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "bidirectional"),
        ("llama", {"quantization_config": {"quant_method": "bitsandbytes"}}, "quantised by bitsandbytes"),
        ("llama", {"rope_parameters": DYNAMIC_ROPE, "max_position_embeddings": 64}, "is 64 tokens"),
        ("llama", {"rope_parameters": YARN | {"factor": 3.0}, "max_position_embeddings": 32}, "is 96 tokens"),
    ],
)
def test_refused_before_any_weight_is_read(tmp_path, model_type, overrides, named):
    AutoConfig.for_model(model_type, **overrides).save_pretrained(tmp_path)
    with pytest.raises(EngineStartError, match=named):
        ModelRunner(EngineSettings(str(tmp_path), max_model_len=128))


def test_a_config_of_671_billion_weights_is_probed_without_them():
    needs = check_support(AutoConfig.for_model("deepseek_v3"), max_model_len=4096)
    assert [spec.slot_shape for spec in needs.attention] == [(1, 512 + 64)] * 61


def test_a_checkpoint_that_lacks_weights_is_refused(tiny_model, tmp_path):
    shutil.copytree(tiny_model(), tmp_path, dirs_exist_ok=True)
    AutoConfig.from_pretrained(tmp_path, attention_bias=True).save_pretrained(tmp_path)
    with pytest.raises(EngineStartError, match=r"lacks 8 weights, such as .*k_proj.bias"):
        ModelRunner(EngineSettings(str(tmp_path), max_model_len=128))
