"""The `gramserve` command: Ray's `serve`, but strict about its config, honest in its exit, and gentle."""

import os
import signal
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import click
from ray import serve
from ray.serve import scripts

from deployments.config import DRAIN_S
from deployments.launch.config_file import read_config_file
from deployments.launch.deploys import wait_until_running, watch_updates
from deployments.launch.raylet import exiting_with_the_raylet
from deployments.serve_compat import PROXY_MIDDLEWARES_VARIABLE, WORKER_NICENESS_VARIABLE


def main() -> None:
    # Slow compiles run at a lower priority than the model. Ray's default of 15 is too near the lowest, 19.
    os.environ.setdefault(WORKER_NICENESS_VARIABLE, "0")
    os.environ.setdefault(PROXY_MIDDLEWARES_VARIABLE, "deployments.ingress.proxy.middlewares")
    commands = dict(scripts.cli.commands)
    for name, callback in (("run", _run), ("deploy", _deploy)):
        commands[name] = copy(commands[name])
        commands[name].callback = callback
    try:
        click.Group(commands=commands, help=scripts.cli.help)()
    except SystemExit as stop:
        if stop.code != signal.SIGTERM:  # Ray's handler exits with the signal's number
            raise
        signal.alarm(0)  # Ray's crash reporter sees the signal too, and would abort in three seconds
        _stop_gently()


def _deploy(**options: Any) -> None:
    _checked_names(options)
    click.get_current_context().invoke(scripts.deploy, **options)


def _run(**options: Any) -> None:
    names = _checked_names(options)
    # Serve only submits the deploy, unless it is to watch for changed files too.
    submit = options | {"blocking": options["blocking"] and options["reload"]}
    with exiting_with_the_raylet():
        try:
            click.get_current_context().invoke(scripts.run, **submit)
            wait_until_running(names)
            if options["blocking"]:
                watch_updates()
        except KeyboardInterrupt:
            serve.shutdown()
        except SystemExit as stop:
            if not stop.code and isinstance(stop.__context__, Exception):  # Serve exits with 0 on an error
                raise click.ClickException(str(stop.__context__)) from None
            raise


def _checked_names(options: dict[str, Any]) -> list[str]:
    """The applications that the command names. If a file holds them, it must pass our checks."""
    if (path := Path(options["config_or_import_path"])).is_file():
        return [application.name for application in read_config_file(path).applications]
    return [options["name"]]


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
