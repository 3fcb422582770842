import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

from grammar_cache.tokens.vocabulary import Vocabulary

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


@pytest.fixture(scope="session")
def byte_vocabulary():
    """Ids 0 to 255 are the bytes, 256 ends an answer, 257 is another control token, the rest is padding."""
    tokens = (*(bytes([byte]) for byte in range(256)), *[b""] * 14)
    return Vocabulary(tokens, {256: "<end>", 257: "<mark>"}, eos_ids=(256,), adds_prefix_space=False)


def byte_tokenizer():
    spellings = {spelling: byte for byte, spelling in bytes_to_unicode().items()}
    tokenizer = Tokenizer(models.BPE(spellings, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Saves a small model with random weights, and returns its folder."""

    def save(model_type="llama", **overrides):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **TINY_SHAPE | overrides))
        for parameter in model.parameters():
            if parameter.unique().numel() == 1:  # as biases and norms start, so a swapped one would not show
                parameter.data += 0.2 * torch.randn_like(parameter)
        folder = tmp_path_factory.mktemp(model_type)
        model.save_pretrained(folder)
        byte_tokenizer().save_pretrained(folder)
        return str(folder)

    return save
