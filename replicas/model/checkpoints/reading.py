"""Builds a transformers model from a checkpoint, leaving its matrices in their files."""

from pathlib import Path
from typing import cast

import torch
from transformers import PreTrainedModel

from grammar_cache.tokens.pretrained import read_config
from replicas.errors import EngineStartError
from replicas.model.architectures.mixing import ATTENTION_NAME
from replicas.model.architectures.towers import drop_other_towers, model_class
from replicas.model.checkpoints import gguf_file, schemes
from replicas.model.checkpoints.files import GGUF_NAME, model_folder
from replicas.model.checkpoints.safetensors_files import SafetensorsFiles
from replicas.model.checkpoints.unread import refuse_unread


def read_checkpoint(model_id: str, dtype: torch.dtype, with_vision: bool = False) -> PreTrainedModel:
    folder = Path(model_folder(model_id, weights=True))
    config = read_config(str(folder))
    scheme = schemes.scheme_of(config)
    for each in (config, config.get_text_config()):  # or transformers would add its own quantised layers
        vars(each).pop("quantization_config", None)
    if scheme.get("quant_method") == "gguf":
        weights = gguf_file.stored_weights(folder / GGUF_NAME, config)
    else:
        weights = schemes.stored_weights(SafetensorsFiles(folder), scheme)
    architecture, config = model_class(config, with_vision)
    model, report = architecture.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype,
        attn_implementation=ATTENTION_NAME,
        output_loading_info=True,
    )
    drop_other_towers(model, keep_vision=with_vision)
    # transformers only warns: it initialises missing weights at random, and drops unexpected ones.
    if missing := sorted(model.state_dict().keys() & report["missing_keys"]):
        raise EngineStartError(
            f"The checkpoint in {model_id} lacks {len(missing)} weights, such as {missing[0]}."
        )
    refuse_unread(model_id, report["unexpected_keys"], weights, config, with_vision)
    return cast(PreTrainedModel, model.requires_grad_(False))
