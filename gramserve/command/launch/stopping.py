"""Deletes the command's applications on Ctrl-C or SIGTERM. SIGTERM drains their requests first."""

import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import ray
from ray import serve

from deployments.config import DRAIN_S
from deployments.serve_compat import has_own_ray, is_serve_running


@contextmanager
def graceful_shutdown(names: Collection[str] = (), starts_serve: bool = False) -> Iterator[None]:
    """On a shared cluster only `names` are deleted. On the command's own Ray, every application is."""
    try:
        yield
    except KeyboardInterrupt:
        if not has_own_ray():
            _remove(names, starts_serve, drains=False)
    except SystemExit as stop:
        if stop.code != signal.SIGTERM:  # Ray's handler exits with the signal's number
            raise
        signal.alarm(0)  # Ray's crash reporter sees the signal too, and would abort in three seconds
        _remove(names, starts_serve, drains=True)


def _remove(names: Collection[str], starts_serve: bool, drains: bool) -> None:
    """`serve.shutdown` alone would kill the proxies first, and every connection with them."""
    if not (ray.is_initialized() and is_serve_running()):
        return
    to_delete = {
        name: each for name, each in serve.status().applications.items() if name in names or has_own_ray()
    }
    for name, application in to_delete.items():
        ingress = application.deployments.get("ingress")
        if drains and ingress and "RUNNING" in ingress.replica_states:
            with suppress(TimeoutError):
                serve.get_app_handle(name).broadcast("drain").results(
                    timeout_s=DRAIN_S, return_exceptions=True
                )
        with suppress(TimeoutError):
            serve.delete(name)  # this waits for the last bytes to be sent
    if (starts_serve or has_own_ray()) and serve.status().applications.keys() <= to_delete.keys():
        serve.shutdown()
