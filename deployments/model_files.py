"""Brings a model's files to this node.

Given a hub id, transformers asks the hub about each file in turn, and retries for minutes when there is no
network. Given a folder, it asks nothing.
"""

from pathlib import Path

from huggingface_hub import snapshot_download

_CONFIG_AND_TOKENIZER = ["*.json", "*.jinja", "*.model", "*.txt"]
_WEIGHTS = ["model*.safetensors"]


def model_folder(model_id: str, *, weights: bool = False) -> str:
    """The folder of a hub model or a local one. If the hub is out of reach, the copy on disk serves."""
    if Path(model_id).is_dir():
        return model_id
    patterns = _CONFIG_AND_TOKENIZER + _WEIGHTS if weights else _CONFIG_AND_TOKENIZER
    return snapshot_download(model_id, allow_patterns=patterns, ignore_patterns="*/*")
