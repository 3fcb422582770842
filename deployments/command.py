"""The `gramserve` command: Ray's `serve`, with replicas at normal priority and a SIGTERM that drains."""

import os
import signal
from contextlib import suppress

from ray import serve
from ray.serve.scripts import cli

from deployments.config import DRAIN_S
from deployments.serve_compat import WORKER_NICENESS_VARIABLE


def main() -> None:
    # Slow compiles run at a lower priority than the model. Ray's default of 15 is too near the lowest, 19.
    os.environ.setdefault(WORKER_NICENESS_VARIABLE, "0")
    try:
        cli()
    except SystemExit as stop:
        if stop.code != signal.SIGTERM:  # Ray's handler exits with the signal's number
            raise
        signal.alarm(0)  # Ray's crash reporter sees the signal too, and would abort in three seconds
        _stop_gently()


def _stop_gently() -> None:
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
