"""Ray's workers look for modules in the current folder first, where a user may have a `deployments` too."""

import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_PACKAGES = ("gramserve", "deployments", "replicas", "grammar_cache")


def is_shadowed() -> bool:
    """A folder with no `__init__.py` has no origin, and hides nothing."""
    found = ((PathFinder.find_spec(name, [os.getcwd()]), find_spec(name)) for name in _PACKAGES)
    return any(
        here and here.origin and ours and ours.origin and not Path(here.origin).samefile(ours.origin)
        for here, ours in found
    )


def make_paths_absolute(model: dict[str, Any]) -> None:
    if Path(model["id"]).exists():
        model |= {"name": model.get("name") or model["id"], "id": os.path.abspath(model["id"])}
    for name, adapter in model.get("adapters", {}).items():
        model["adapters"][name] = os.path.abspath(adapter) if Path(adapter).exists() else adapter


@contextmanager
def out_of_shadow(*args: dict[str, Any]) -> Iterator[None]:
    """Leaves such a folder. The `args` of our applications then get absolute paths for their local models."""
    if not is_shadowed():
        yield
        return
    for model in (model for each in args for model in each["models"]):
        make_paths_absolute(model)
    with TemporaryDirectory() as empty, chdir(empty):
        yield
