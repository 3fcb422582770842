"""Reads a model's config and tokenizer. Remote code is never run, and nobody is prompted to trust it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import transformers  # naming an Auto class loads torch, which the ingress avoids
from transformers import TokenizersBackend
from transformers.utils.hub import cached_file

from grammar_cache.tokens.kimi import read_kimi_tokenizer

# Model types whose remote code is the same as an architecture that transformers has.
_SAME_AS = {"kimi_k2": "deepseek_v3"}
# Cohere's models close an answer with one of these before EOS. If it is masked out, they ramble on.
_ANSWER_ENDS = ("<|END_RESPONSE|>", "<|END_TEXT|>")


def read_config(folder: str) -> Any:
    declared, _ = transformers.PreTrainedConfig.get_config_dict(folder)
    if (model_type := declared.get("model_type")) in _SAME_AS:
        known = transformers.CONFIG_MAPPING[_SAME_AS[model_type]]
        return known.from_dict(declared | {"model_type": known.model_type}, name_or_path=folder)
    if "auto_map" in declared and model_type not in transformers.CONFIG_MAPPING:
        raise ValueError(f"A model of the type {model_type} needs code of its own, which is never run.")
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def read_tokenizer(folder: str) -> Any:
    """Prefers tokenizer.json as written: a model's tokenizer class would replace its pre-tokenizer."""
    tokenizer: Any
    if _file(folder, "tokenizer.json"):
        tokenizer = TokenizersBackend.from_pretrained(folder)
        if not (_settings(folder).get("eos_token") or _file(folder, "special_tokens_map.json")):
            # The oldest models name their special tokens only in their tokenizer class.
            named = _auto_tokenizer(folder).special_tokens_map
            tokenizer.add_special_tokens(
                {role: token for role, token in named.items() if token in tokenizer.get_added_vocab()}
            )
    elif "tokenization_kimi" in str(own_code := _settings(folder).get("auto_map")):
        tokenizer = read_kimi_tokenizer(folder, _settings(folder))
    elif own_code:
        raise ValueError("The model has no tokenizer.json, and its tokenizer's own code is never run.")
    else:
        tokenizer = _auto_tokenizer(folder)
    # A tokenizer that was saved during training may have truncation and padding on.
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def read_end_ids(folder: str, tokenizer: Any) -> list[int]:
    """The tokens that end an answer: all that the tokenizer or either config names, and Cohere's."""
    declared = [tokenizer.eos_token_id, getattr(read_config(folder).get_text_config(), "eos_token_id", None)]
    declared += map(tokenizer.get_added_vocab().get, _ANSWER_ENDS)
    with suppress(OSError):  # generation_config.json is optional
        declared.append(transformers.GenerationConfig.from_pretrained(folder).eos_token_id)
    return sorted({int(each) for ids in declared if ids is not None for each in np.ravel(ids)})


def _auto_tokenizer(folder: str) -> Any:
    config = read_config(folder)
    return transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)


def _settings(folder: str) -> dict[str, Any]:
    file = _file(folder, "tokenizer_config.json")
    return json.loads(Path(file).read_bytes()) if file else {}


def _file(folder: str, name: str) -> str | None:
    return cached_file(folder, name, _raise_exceptions_for_missing_entries=False)
