"""Ray's `serve` commands, but strict about their config, honest in their exit, and gentle."""

import os
from contextlib import ExitStack
from copy import copy
from pathlib import Path
from typing import Any

import click
from ray import serve
from ray.serve import scripts

from deployments.launch.config_file import is_ours, read_config_file
from deployments.launch.deploys import wait_until_running, watch_updates
from deployments.launch.own_ray import set_node_variables
from deployments.launch.raylet import exiting_with_the_raylet
from deployments.launch.shadowing import as_file_out_of_shadow, is_shadowed
from deployments.launch.stopping import stopping_gently


def main() -> None:
    click.Group(commands=ray_commands(), help=scripts.cli.help)()


def ray_commands() -> dict[str, click.Command]:
    commands = dict(scripts.cli.commands)
    for name, callback in (("run", _run), ("deploy", _deploy)):
        commands[name] = copy(commands[name])
        commands[name].callback = callback
    return commands


def _deploy(**options: Any) -> None:
    if (path := Path(options["config_or_import_path"])).is_file():
        read_config_file(path)
    click.get_current_context().invoke(scripts.deploy, **options)


def _run(**options: Any) -> None:
    set_node_variables()
    # Serve only submits the deploy, unless it is to watch for changed files too.
    submit = options | {"blocking": options["blocking"] and options["reload"]}
    names = [options["name"]]
    with ExitStack() as stack:
        if (path := Path(options["config_or_import_path"])).is_file():
            config = read_config_file(path)
            names = [application.name for application in config.applications]
            if is_shadowed() and any(map(is_ours, config.applications)):
                paths = ("working_dir", "runtime_env", "app_dir")
                submit |= {
                    key: os.path.abspath(at) for key in paths if os.path.exists(at := options[key] or "")
                }
                submit["config_or_import_path"] = stack.enter_context(as_file_out_of_shadow(config))
        stack.enter_context(stopping_gently())
        stack.enter_context(exiting_with_the_raylet())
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
