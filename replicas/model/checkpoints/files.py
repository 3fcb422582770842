"""Brings a model's files to this node.

Given a hub id, transformers asks the hub about each file in turn, and retries for minutes when there is no
network. Given a folder, it asks nothing.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import cached_assets_path, hf_hub_download, list_repo_files, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from replicas.errors import EngineStartError, HubUnavailableError

GGUF_NAME = "model.gguf"
_CONFIG_AND_TOKENIZER = ["*.json", "*.jinja", "*.model", "*.txt"]
_WEIGHTS = ["model*.safetensors"]
_GGUF_ON_THE_HUB = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(?:/(?P<file>[^/]+\.gguf)|:(?P<type>\w+))")


def model_folder(model_id: str, *, weights: bool = False) -> str:
    """The folder of a hub model or a local one. If the hub is out of reach, the copy on disk serves."""
    if Path(model_id).is_dir():
        return model_id
    if Path(model_id).is_file():
        return str(_gguf_folder(Path(model_id)))
    if named := _GGUF_ON_THE_HUB.fullmatch(model_id):
        with _explaining(named["repo"]):
            file = _download_gguf(named["repo"], named["file"], named["type"])
        return str(_gguf_folder(file))
    if model_id.endswith(".gguf") and model_id.count("/") != 1:
        raise EngineStartError(f"There is no file {model_id}.")
    return str(hub_folder(model_id, _CONFIG_AND_TOKENIZER + _WEIGHTS if weights else _CONFIG_AND_TOKENIZER))


def hub_folder(repo: str, patterns: list[str]) -> Path:
    with _explaining(repo):
        return _download(repo, patterns)


def has_weights(folder: str) -> bool:
    return any(next(Path(folder).glob(pattern), None) for pattern in (*_WEIGHTS, GGUF_NAME))


@contextmanager
def _explaining(repo: str) -> Iterator[None]:
    is_passing = False
    try:
        yield
    except HFValidationError:
        problem = "is no folder, no GGUF file, and no hub id like ibm-granite/granite-4.0-350m"
    except GatedRepoError:
        problem = f"is gated: accept its terms at https://huggingface.co/{repo}, then run `hf auth login`"
    except RepositoryNotFoundError:
        problem = (
            "is no folder here, nor on the hub: check its spelling or, if it is private, `hf auth login`"
        )
    except HfHubHTTPError as error:
        problem = f"is not on this disk, and the hub answers {error.response.status_code} for it"
        is_passing = error.response.status_code == 429 or error.response.status_code >= 500
    except LocalEntryNotFoundError:
        problem, is_passing = "is not on this disk, and the hub is out of reach", True
    else:
        return
    raise (HubUnavailableError if is_passing else EngineStartError)(f"{repo} {problem}.")


def _download(repo: str, patterns: list[str]) -> Path:
    ignored = ["*/*", "mmproj*"]  # the second is the vision tower beside a GGUF file
    try:
        return Path(snapshot_download(repo, allow_patterns=patterns, ignore_patterns=ignored))
    except LocalEntryNotFoundError as error:
        if not isinstance(error.__cause__, HfHubHTTPError):
            raise
    # A snapshot is listed by its commit, and some mirrors of the hub list only branches.
    names = filter_repo_objects(list_repo_files(repo), allow_patterns=patterns, ignore_patterns=ignored)
    if not (files := [Path(hf_hub_download(repo, name)) for name in names]):
        raise EngineStartError(f"{repo} has no file like {patterns[0]}.")
    return files[0].parent


def _download_gguf(repo: str, file: str | None, kind: str) -> Path:
    patterns = [file] if file else [f"*[-._]{each}.gguf" for each in (kind.upper(), kind.lower())]
    folder = _download(repo, patterns)
    found = {path for pattern in patterns for path in folder.glob(pattern) if not path.match("mmproj*")}
    if len(found) != 1:
        raise EngineStartError(
            f"{repo} has {len(found)} files like {patterns[0]}. Name one, as {repo}/NAME.gguf."
        )
    return found.pop()


def _gguf_folder(file: Path) -> Path:
    """A config and a tokenizer made from the file, and a link to it. They are cached, and can be deleted."""
    file, writer = file.resolve(), Path(__file__).with_name("gguf_folder.py")
    identity = repr((file, file.stat().st_size, file.stat().st_mtime_ns, writer.read_bytes()))
    folder = cached_assets_path("gramserve", "gguf") / hashlib.sha256(identity.encode()).hexdigest()[:16]
    if not folder.exists():
        from replicas.model.checkpoints.gguf_folder import write_folder  # it loads torch

        with TemporaryDirectory(dir=folder.parent) as scratch:
            (made := Path(scratch, "made")).mkdir()
            write_folder(file, made)
            (made / GGUF_NAME).symlink_to(file)
            with suppress(OSError):  # another process was first
                made.rename(folder)
    return folder
