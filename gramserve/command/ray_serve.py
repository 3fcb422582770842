"""Wraps Ray's `serve` commands: validates the config, exits non-zero on failure, and drains on SIGTERM."""

import os
from contextlib import ExitStack
from copy import copy
from pathlib import Path
from typing import Any

import click
from ray.serve import scripts
from ray.serve.schema import ServeApplicationSchema

from deployments.serve_compat import cluster_address, keep_ray_private, keeping_serve_up
from gramserve.command.launch.config_file import as_file, check_access, our_args, read_config_file
from gramserve.command.launch.deploys import raising_serve_errors, wait_until_running, watch_updates
from gramserve.command.launch.existing_applications import ExistingApplications
from gramserve.command.launch.own_ray import set_node_variables
from gramserve.command.launch.raylet import exiting_if_raylet_dies
from gramserve.command.launch.stopping import graceful_shutdown
from gramserve.command.shadowing import outside_shadowing_folder, shadows_ours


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
    # We do the blocking, so that we can watch the deploy. Only `--reload` needs Serve to block.
    submit = options | {"blocking": options["blocking"] and options["reload"]}
    path, cluster = Path(options["config_or_import_path"]), cluster_address(options["address"])
    config = read_config_file(path) if path.is_file() else None
    if config and not cluster:
        check_access(config)
        keep_ray_private()
    applications = config.applications if config else [_imported(options)]
    names = [application.name for application in applications]
    existing = ExistingApplications.at(cluster) if cluster else ExistingApplications()
    existing.check_no_conflict(applications)
    with ExitStack() as stack:
        if config:
            if shadows_ours(os.getcwd()) and (args := our_args(config)):
                paths = ("working_dir", "runtime_env", "app_dir")
                submit |= {
                    key: os.path.abspath(at) for key in paths if os.path.exists(at := options[key] or "")
                }
                stack.enter_context(outside_shadowing_folder(*args))
            submit["config_or_import_path"] = stack.enter_context(as_file(existing.added_to(config)))
        stack.enter_context(graceful_shutdown(names, starts_serve=bool(cluster) and not existing.has_serve))
        stack.enter_context(exiting_if_raylet_dies())
        with keeping_serve_up(), raising_serve_errors():
            click.get_current_context().invoke(scripts.run, **submit)
        wait_until_running(names)
        if options["blocking"]:
            watch_updates(names if cluster else None)


def _imported(options: dict[str, Any]) -> ServeApplicationSchema:
    """The application of a command that was given an import path in place of a file."""
    given = {key: options[key] for key in ("name", "route_prefix") if options.get(key)}
    return ServeApplicationSchema.model_construct(import_path=options["config_or_import_path"], **given)
