"""Adapters that PEFT itself writes, with random weights."""

import torch
from peft import LoraConfig, get_peft_model

from replicas.engine.inputs import Inputs
from replicas.scheduling.sequence import Sequence
from tests.replicas.model.traffic import plain_model

KINDS = [
    {"r": 4, "target_modules": "all-linear"},
    {"r": 3, "target_modules": ["q_proj", "v_proj", "lm_head"], "use_rslora": True},
    {
        "r": 2,
        "target_modules": ["o_proj", "k_proj"],
        "rank_pattern": {"k_proj": 5},
        "alpha_pattern": {r"1\..*o_proj": 3},
    },
]


def save_lora(base, folder, seed=0, **config):
    """Returns PEFT's own model."""
    torch.manual_seed(seed)
    model = get_peft_model(plain_model(base), LoraConfig(**{"init_lora_weights": False} | config)).eval()
    model.save_pretrained(folder, save_embedding_layers=False)
    return model


def sequences_and_reference(runner, base, folder, kinds=KINDS):
    """A maker of sequences under the nth adapter or, past the last, none; and their right logits."""
    models = [save_lora(base, folder / str(n), n, **kind) for n, kind in enumerate(kinds)]
    adapters = [runner.adapted.read(runner.adapted.find(str(folder / str(n)))) for n in range(len(kinds))]
    by_adapter = dict(zip([*adapters, None], [*models, plain_model(base)], strict=True))

    def sequence(number, tokens):
        adapter = [*by_adapter][number]
        return Sequence(tokens, salt=Inputs(adapter=adapter).salt, adapter=adapter)

    return sequence, lambda each, tokens: by_adapter[each.adapter](tokens, use_cache=False).logits
