"""Starts and stops a private Ray instance for one command."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from deployments.serve_compat import (
    CONTROLLER_VARIABLES,
    LOG_COLOUR_VARIABLE,
    LOG_FOLDER_VARIABLE,
    RAYLET_VARIABLES,
    keep_ray_private,
)


def set_node_variables() -> None:
    """Sets the controller's variables too, in case the config has no `controller_options`."""
    for name, value in (RAYLET_VARIABLES | CONTROLLER_VARIABLES).items():
        os.environ.setdefault(name, value)


@contextmanager
def own_ray(with_dashboard: bool) -> Iterator[None]:
    """`serve status` and `serve deploy` need the dashboard."""
    set_node_variables()
    keep_ray_private()
    os.environ[LOG_COLOUR_VARIABLE] = "0"  # Ray's output goes to a file
    with _own_temporary_folder():
        try:
            ray.init(address="local", namespace="serve", include_dashboard=None if with_dashboard else False)
            yield
        finally:
            ray.shutdown()


@contextmanager
def _own_temporary_folder() -> Iterator[None]:
    """Gives Ray's processes a TMPDIR that is deleted at exit, since Ray kills them before they clean up.

    Ray's logs stay in the usual place.
    """
    usual = tempfile.gettempdir()
    os.environ.setdefault(LOG_FOLDER_VARIABLE, usual)
    with tempfile.TemporaryDirectory(prefix="gs-", ignore_cleanup_errors=True) as folder:
        os.environ["TMPDIR"] = folder
        try:
            yield
        finally:
            os.environ["TMPDIR"] = usual
