"""Resolves a model id to a local folder, downloading its files if needed.

Given a hub id, transformers asks the hub about each file in turn, and retries for minutes when there is no
network. So we only ever give it a folder.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import cached_assets_path

from replicas.errors import EngineStartError
from replicas.sources.hub import HubId, download, download_gguf
from replicas.sources.local import local_path, pinned_path

GGUF_NAME = "model.gguf"
_CONFIG_AND_TOKENIZER = ["*.json", "*.jinja", "*.model", "*.txt"]
_WEIGHTS = ["model*.safetensors"]


def model_folder(model_id: str, *, weights: bool = False) -> str:
    """The folder of a hub model or a local one."""
    if path := local_path(model_id):
        return path if Path(path).is_dir() else str(_gguf_folder(Path(path)))
    if (hub_id := HubId.parse(model_id)).gguf_choice:
        return str(_gguf_folder(download_gguf(hub_id)))
    if model_id.endswith(".gguf") and model_id.count("/") != 1:
        raise EngineStartError(f"There is no file {model_id}.")
    return str(download(hub_id, _CONFIG_AND_TOKENIZER + _WEIGHTS if weights else _CONFIG_AND_TOKENIZER))


def pinned_model(model_id: str) -> str:
    """An id that resolves to `model_id`'s current files on any node at any time, or else fails."""
    if path := local_path(model_id):
        # A head node may have every file but the weights. Such a folder cannot be pinned.
        return pinned_path(path) if Path(path).is_file() or has_weights(path) else path
    hub_id = HubId.parse(model_id)
    snapshot = download_gguf(hub_id).parent if hub_id.gguf_choice else Path(model_folder(model_id))
    return str(hub_id._replace(revision=snapshot.name))


def has_weights(folder: str) -> bool:
    return any(next(Path(folder).glob(pattern), None) for pattern in (*_WEIGHTS, GGUF_NAME))


def _gguf_folder(file: Path) -> Path:
    """A folder with a config and a tokenizer made from `file`, and a link to it. A cache: safe to delete."""
    file, writer = file.resolve(), Path(__file__).with_name("gguf_folder.py")
    identity = repr((file, file.stat().st_size, file.stat().st_mtime_ns, writer.read_bytes()))
    folder = cached_assets_path("gramserve", "gguf") / hashlib.sha256(identity.encode()).hexdigest()[:16]
    if not folder.exists():
        from replicas.model.checkpoints.gguf_folder import write_folder  # imports torch

        with TemporaryDirectory(dir=folder.parent) as scratch:
            (made := Path(scratch, "made")).mkdir()
            write_folder(file, made)
            (made / GGUF_NAME).symlink_to(file)
            with suppress(OSError):  # another process was first
                made.rename(folder)
    return folder
