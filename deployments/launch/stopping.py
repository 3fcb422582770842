"""Lets the requests in flight finish when the command is told to stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ray import serve

from deployments.config import DRAIN_S


@contextmanager
def stopping_gently() -> Iterator[None]:
    try:
        yield
    except SystemExit as stop:
        if stop.code != signal.SIGTERM:  # Ray's handler exits with the signal's number
            raise
        signal.alarm(0)  # Ray's crash reporter sees the signal too, and would abort in three seconds
        _drain()


def _drain() -> None:
    """`serve.shutdown` alone would kill the proxies first, and every connection with them."""
    for name, application in serve.status().applications.items():
        ingress = application.deployments.get("ingress")
        if ingress and "RUNNING" in ingress.replica_states:
            with suppress(TimeoutError):
                serve.get_app_handle(name).broadcast("drain").results(
                    timeout_s=DRAIN_S, return_exceptions=True
                )
            serve.delete(name)  # which waits for the last bytes to be sent
    serve.shutdown()
