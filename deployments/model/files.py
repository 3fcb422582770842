"""Brings a model's files to this node.

Given a hub id, transformers asks the hub about each file in turn, and retries for minutes when there is no
network. Given a folder, it asks nothing.
"""

from pathlib import Path

from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

_CONFIG_AND_TOKENIZER = ["*.json", "*.jinja", "*.model", "*.txt"]
_WEIGHTS = ["model*.safetensors"]


def model_folder(model_id: str, *, weights: bool = False) -> str:
    """The folder of a hub model or a local one. If the hub is out of reach, the copy on disk serves."""
    if Path(model_id).is_dir():
        return model_id
    patterns = _CONFIG_AND_TOKENIZER + _WEIGHTS if weights else _CONFIG_AND_TOKENIZER
    try:
        return snapshot_download(model_id, allow_patterns=patterns, ignore_patterns="*/*")
    except LocalEntryNotFoundError as error:
        if not isinstance(error.__cause__, HfHubHTTPError):
            raise
    # A snapshot is listed by its commit, and some mirrors of the hub list only branches.
    names = filter_repo_objects(list_repo_files(model_id), allow_patterns=patterns, ignore_patterns="*/*")
    [folder] = {Path(hf_hub_download(model_id, name)).parent for name in names}
    return str(folder)
