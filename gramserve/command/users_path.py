"""On import, takes each folder off the path in which a user's package would hide one of the server's."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

USERS_PATH = os.environ.get("PYTHONPATH", "")
"""For running the user's own code."""

_PACKAGES = ("deployments", "replicas", "grammar_cache")


def _hides_ours(folder: str) -> bool:
    """A folder with no `__init__.py` has no origin, and hides nothing."""
    specs = (PathFinder.find_spec(name, [folder]) for name in _PACKAGES)
    return any(spec and spec.origin for spec in specs) and not Path(folder, "gramserve").is_dir()


sys.path[:] = [folder for folder in sys.path if not _hides_ours(folder)]
if "PYTHONPATH" in os.environ:  # Ray's processes inherit it
    folders = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(each for each in folders if not _hides_ours(each))
