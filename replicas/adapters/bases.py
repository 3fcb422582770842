"""Compares an adapter's base model with the served model, by name.

The name is all that an adapter records of its base. One model has many names: on a mirror, quantised, in the
hub's cache, or in a folder that someone named.
"""

import re
from pathlib import Path
from typing import NamedTuple

from replicas.sources.hub import HubId

_CACHED = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/")
_HUB_ID = re.compile(r"(\w[\w.-]*)/([\w.-]+)")
# Suffixes that describe the weights' format, not the model. They are cut off with all that follows.
_PACKAGING = re.compile(
    r"[-_.](unsloth|bnb|awq|gptq|gguf|mlx|hf|quanti[sz]ed|autoround|qat|safetensors|sharded|dynamic"
    r"|(int|nf|bf|f|(mx|nv)?fp)\d+|\d-?bits?|w\d+a\d+|i?q\d)(?![a-z0-9]).*"
)
_SIZE = re.compile(r"(?<![a-z0-9.])\d+(\.\d+)?[bm](?![a-z0-9])")
_TUNED = {"instruct", "chat", "it"}
_VARIANTS = {"coder", "math", "distill", "thinking", "guard"}


class _Name(NamedTuple):
    owner: str | None
    """None for a path."""
    model: str


def is_another_model(base: str, model_id: str) -> bool:
    """True only if the names clearly differ. False also covers names that are inconclusive."""
    first, second = _name(base, is_served=False), _name(model_id, is_served=True)
    if first.owner and second.owner:
        return not (_is_same_model(first, second) or _is_same_model(second, first))
    if not (_SIZE.search(first.model) and _SIZE.search(second.model)):
        return False
    # A folder's name may omit words or add some, so only a trait that it states can be a mismatch.
    return any(
        not a.owner and _traits(a) - _traits(b) for a, b in ((first, second), (second, first)) if b.owner
    )


def _name(text: str, is_served: bool) -> _Name:
    hub_id, is_path = HubId.parse(text), is_served and Path(text).exists()
    match = _CACHED.search(text) or (None if is_path else _HUB_ID.fullmatch(hub_id.repo))
    owner, model = match.groups() if match else (None, re.split(r"[/\\]", text.rstrip("/\\"))[-1])
    # We cannot see the trainer's disk, so "models/x" is told from a hub id by its first word.
    if owner and not is_served and re.fullmatch(r"models?|checkpoints?|outputs?|weights|data", owner):
        owner = None
    return _Name(owner and owner.lower(), _PACKAGING.sub("", model.lower()))


def _is_same_model(longer: _Name, shorter: _Name) -> bool:
    """Whether both name one model.

    A re-upload may prefix the original owner, as in bartowski/google_gemma-3-4b-it-GGUF.
    """
    whole, end = (re.sub(r"[\W_]|meta", "", each.model) for each in (longer, shorter))
    owner = re.sub(r"[\W_]|meta", "", shorter.owner or "")
    return whole.endswith(end) and owner.startswith(whole.removesuffix(end))


def _traits(name: _Name) -> set[str]:
    """What a name states about its model: the size, the version before the size, and the tuning."""
    [size, *_] = _SIZE.finditer(name.model)
    words = set(re.findall(r"[a-z]+", name.model))
    version = re.findall(r"\d+", name.model[: size.start()])
    return {size[0], *version, *words & _VARIANTS, *(["tuned"] if words & _TUNED else [])}
