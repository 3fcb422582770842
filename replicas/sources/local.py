"""Pins a local folder or GGUF file by a digest of its contents, as a commit pins a hub repository."""

import hashlib
import re
from pathlib import Path

from replicas.errors import EngineStartError

_PINNED = re.compile(r"(?P<path>.+)@files-(?P<digest>[0-9a-f]{16})", re.DOTALL)
# The files in the digest. Not every JSON file, since trainers and evaluations write theirs beside a model.
_SERVED = (
    "model*.safetensors",
    "adapter_model.safetensors",
    "*config.json",
    "tokenizer.json",
    "chat_template.*",
    "additional_chat_templates/*.jinja",
)
_SAMPLES, _SAMPLE_BYTES, _WHOLE_FILE_BYTES = 1024, 4096, 1 << 20


def pinned_path(path: str) -> str:
    return f"{path}@files-{_digest(Path(path))}"


def local_path(model_id: str) -> str | None:
    """The local path, or None for a hub id. Refuses a pinned path whose files have changed."""
    if Path(model_id).exists():
        return model_id
    if not (pinned := _PINNED.fullmatch(model_id)):
        return None
    if not (path := Path(pinned["path"])).exists():
        raise EngineStartError(f"{pinned['path']} is not on this node.")
    if _digest(path) != pinned["digest"]:
        raise EngineStartError(
            f"{pinned['path']} holds other files than at the start. "
            "Put those back, or start over with the new ones."
        )
    return pinned["path"]


def _digest(path: Path) -> str:
    """Large files are only sampled: reading them would take minutes, and their mtimes differ by node."""
    files = [path] if path.is_file() else sorted(file for each in _SERVED for file in path.glob(each))
    sizes = [file.stat().st_size for file in files]
    stride, digest = max(sum(sizes) // _SAMPLES, _SAMPLE_BYTES), hashlib.sha256(repr(sizes).encode())
    for file, size in zip(files, sizes, strict=True):
        with file.open("rb", buffering=0) as opened:
            for start in range(0, size, stride if size > _WHOLE_FILE_BYTES else _SAMPLE_BYTES):
                opened.seek(start)
                digest.update(opened.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
