"""Keeps a user's own `deployments`, `replicas` or `grammar_cache` from shadowing our packages.

Importing this module cleans the import path. Ray's workers also look in the current folder, so a command
leaves a shadowing folder before it starts them.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

USERS_PATH = os.environ.get("PYTHONPATH", "")
"""PYTHONPATH as the user set it, for running the user's own code."""

_PACKAGES = ("gramserve", "deployments", "replicas", "grammar_cache")
_OUR_FOLDER = Path(__file__).parents[2]


def shadows_ours(folder: str) -> bool:
    """Whether `folder` has another module or package with the name of one of ours."""
    # A subfolder with no `__init__.py` has no origin, and shadows nothing.
    return any(
        Path(spec.origin).resolve() != (_OUR_FOLDER / name / "__init__.py").resolve()
        for name in _PACKAGES
        if (spec := PathFinder.find_spec(name, [folder])) and spec.origin
    )


def _without_shadowing(folders: list[str]) -> list[str]:
    """A folder with another install of gramserve stays, since it may be site-packages."""
    return [each for each in folders if not shadows_ours(each) or Path(each, "gramserve").is_dir()]


def make_paths_absolute(model: dict[str, Any]) -> None:
    if Path(model["id"]).exists():
        model |= {"name": model.get("name") or model["id"], "id": os.path.abspath(model["id"])}
    for name, adapter in model.get("adapters", {}).items():
        model["adapters"][name] = os.path.abspath(adapter) if Path(adapter).exists() else adapter


@contextmanager
def outside_shadowing_folder(*args: dict[str, Any]) -> Iterator[None]:
    """Leaves the current folder if it shadows our packages, and makes the model paths in `args` absolute."""
    if not shadows_ours(os.getcwd()):
        yield
        return
    for model in (model for each in args for model in each["models"]):
        make_paths_absolute(model)
    with TemporaryDirectory() as empty, chdir(empty):
        yield


sys.path[:] = _without_shadowing(sys.path)
if "PYTHONPATH" in os.environ:  # Ray's processes inherit it
    os.environ["PYTHONPATH"] = os.pathsep.join(_without_shadowing(USERS_PATH.split(os.pathsep)))
