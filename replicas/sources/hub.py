"""Parses a hub id, and downloads its files. If the hub is unreachable, the cached copy is used."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import get_cached_repo_tree, hf_hub_download, list_repo_files, snapshot_download
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from replicas.errors import EngineStartError, HubUnavailableError

_GGUF_CHOICE = r"/[^/]+\.gguf|:\w+"
_REVISION = re.compile(rf"@([^@:]+?)(?=(?:{_GGUF_CHOICE})?$)")
_GGUF = re.compile(rf"(\w[\w.-]*/[\w.-]+)({_GGUF_CHOICE})")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_TEMPLATES = "additional_chat_templates"
# A glob cannot say "any folder but this one", so there is a pattern for each letter at which a name may
# differ.
_OTHER_FOLDERS = [f"{_TEMPLATES[:at]}[!{letter}]*/*" for at, letter in enumerate(_TEMPLATES)]
_IGNORED = [*_OTHER_FOLDERS, "mmproj*"]  # the last is the vision tower beside a GGUF file


class HubId(NamedTuple):
    repo: str
    gguf_choice: str
    """`/NAME.gguf`, `:TYPE`, or nothing."""
    revision: str | None

    @classmethod
    def parse(cls, text: str) -> "HubId":
        """`@revision` may come before the choice of a GGUF file, or after it."""
        revision = _REVISION.search(text)
        rest = _REVISION.sub("", text, count=1)
        repo, choice = gguf.groups() if (gguf := _GGUF.fullmatch(rest)) else (rest, "")
        return cls(repo, choice, revision[1] if revision else None)

    def __str__(self) -> str:
        return self.repo + self.gguf_choice + (f"@{self.revision}" if self.revision else "")


def download(hub_id: HubId, patterns: list[str]) -> Path:
    """Returns the snapshot's folder, whose name is its commit."""
    with _translating_errors(hub_id):
        return _download(hub_id, patterns)


def download_gguf(hub_id: HubId) -> Path:
    choice = hub_id.gguf_choice[1:]
    by_type = [f"*[-._]{each}.gguf" for each in (choice.upper(), choice.lower())]
    folder = download(hub_id, patterns := [choice] if choice.endswith(".gguf") else by_type)
    found = {path for pattern in patterns for path in folder.glob(pattern) if not path.match("mmproj*")}
    if len(found) != 1:
        raise EngineStartError(
            f"{hub_id.repo} has {len(found)} files like {patterns[0]}. Name one, as {hub_id.repo}/NAME.gguf."
        )
    return found.pop()


def _download(hub_id: HubId, patterns: list[str]) -> Path:
    repo, _, revision = hub_id
    is_commit = _COMMIT.fullmatch(revision or "")
    fetch = partial(
        snapshot_download, repo, revision=revision, allow_patterns=patterns, ignore_patterns=_IGNORED
    )
    if is_commit:  # try the cache first, which shows no progress bars
        with suppress(CachedRepoTreeNotFoundError, LocalEntryNotFoundError):
            get_cached_repo_tree(repo, revision=revision)  # or a partial download would pass as complete
            return Path(fetch(local_files_only=True))
    try:
        return Path(fetch())
    except LocalEntryNotFoundError as error:
        if not isinstance(error.__cause__, HfHubHTTPError):
            raise
    # `snapshot_download` lists files by commit, but some mirrors list only branches. Fetch file by file.
    listed = list_repo_files(repo, revision=None if is_commit else revision)
    names = list(filter_repo_objects(listed, allow_patterns=patterns, ignore_patterns=_IGNORED))
    if not (files := [Path(hf_hub_download(repo, name, revision=revision)) for name in names]):
        raise EngineStartError(f"{hub_id} has no file like {patterns[0]}.")
    return files[0].parents[names[0].count("/")]


@contextmanager
def _translating_errors(hub_id: HubId) -> Iterator[None]:
    is_transient = False
    try:
        yield
    except HFValidationError:
        problem = "is no folder, no GGUF file, and no hub id like ibm-granite/granite-4.0-350m"
    except GatedRepoError:
        problem = (
            f"is gated: accept its terms at https://huggingface.co/{hub_id.repo}, then run `hf auth login`"
        )
    except RepositoryNotFoundError:
        problem = (
            "is no folder here, nor on the hub: check its spelling or, if it is private, `hf auth login`"
        )
    except RevisionNotFoundError:
        problem = "names no branch, tag or commit of its repository"
    except HfHubHTTPError as error:
        problem = f"is not on this disk, and the hub answers {error.response.status_code} for it"
        is_transient = error.response.status_code == 429 or error.response.status_code >= 500
    except LocalEntryNotFoundError:
        problem, is_transient = "is not on this disk, and the hub is out of reach", True
    else:
        return
    raise (HubUnavailableError if is_transient else EngineStartError)(f"{hub_id} {problem}.")
