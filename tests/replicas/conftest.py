from copy import deepcopy

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)
from transformers.convert_slow_tokenizer import bytes_to_unicode

from replicas.model.backends import selection
from replicas.model.backends.cpu.backend import CpuBackend, CpuStep
from replicas.model.backends.cuda.memory import Memory

TINY_SHAPE = {
    "vocab_size": 270,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,  # large enough that attending to a wrong token shows in the logits
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}


def byte_tokenizer():
    spellings = {spelling: byte for byte, spelling in bytes_to_unicode().items()}
    tokenizer = Tokenizer(models.BPE(spellings, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def with_control_tokens(folder):
    """For an engine that reads its own vocabulary: the folder's becomes that of `byte_vocabulary`."""
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<end>"})
    tokenizer.add_special_tokens({"bos_token": "<mark>"})
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Saves a small model with random weights, and returns its folder."""

    saved = {}

    def folder_of(model_type="llama", **overrides):
        key = repr((model_type, overrides))
        if key not in saved:
            saved[key] = save(model_type, deepcopy(overrides))  # a config fills in its arguments
        return saved[key]

    def save(model_type, overrides):
        torch.manual_seed(0)
        if text := overrides.get("text_config"):
            config = AutoConfig.for_model(model_type, **overrides | {"text_config": TINY_SHAPE | text})
        else:
            config = AutoConfig.for_model(model_type, **TINY_SHAPE | overrides)
        model = (AutoModelForImageTextToText if text else AutoModelForCausalLM).from_config(config)
        for parameter in model.parameters():
            if parameter.unique().numel() == 1:  # as biases and norms start, so a swapped one would not show
                parameter.data += 0.2 * torch.randn_like(parameter)
        folder = tmp_path_factory.mktemp(model_type)
        model.save_pretrained(folder)
        byte_tokenizer().save_pretrained(folder)
        return str(folder)

    return folder_of


class InterpretedGpu:
    """Stands in for `Gpu`. Like a graph, a replay takes no arguments and returns nothing."""

    device = torch.device("cpu")
    processors = 4
    capability = (7, 5)
    default_dtype = "float16"

    def memory(self):
        return Memory(total=4 << 30, free=(1 << 30) + (1 << 25), held=0)

    def peak_memory_of(self, work):
        return 1 << 20

    def begin_step(self):
        return CpuStep()

    def record(self, work):
        return work


@pytest.fixture
def runs_ahead(monkeypatch):
    """The CPU's steps are ordered as a GPU's are."""
    monkeypatch.setattr(CpuBackend, "is_asynchronous", True)


@pytest.fixture
def gpu_path(kernel_device, monkeypatch):
    """Models load as they do on a GPU, whether or not there is one."""
    if kernel_device.type == "cpu":
        monkeypatch.setattr(selection, "find_gpu", InterpretedGpu)
