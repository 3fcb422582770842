"""Checks a config, deploys it on a private Ray, prints the ready banner, and serves until stopped."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from ray import serve
from ray.serve import scripts
from ray.serve.schema import ApplicationStatusOverview, ServeApplicationSchema, ServeDeploySchema
from rich.console import Console
from rich.text import Text

from deployments.config import AppConfig, ModelConfig
from deployments.ingress.access import api_key
from deployments.origins import is_loopback
from gramserve.command.launch.config_file import as_file, check_access, is_ours, our_args
from gramserve.command.launch.deploys import raising_serve_errors, wait_until_running, watch_updates
from gramserve.command.launch.own_ray import own_ray
from gramserve.command.launch.raylet import exiting_if_raylet_dies
from gramserve.command.launch.stopping import graceful_shutdown
from gramserve.command.models import prepare_all, without_traceback
from gramserve.command.shadowing import outside_shadowing_folder
from gramserve.command.terminal import StatusLine, Terminal, logging_to


def serve_until_stopped(written: dict[str, Any], log_file: Path | None) -> None:
    config = ServeDeploySchema.model_validate(written)
    check_access(config)
    _check_port(config.http_options.host, config.http_options.port)
    prepare_all([model for each in filter(is_ours, config.applications) for model in _models(each)])
    with without_traceback(), logging_to(log_file) as terminal, ExitStack() as running:
        running.enter_context(outside_shadowing_folder(*our_args(config)))
        file = running.enter_context(as_file(config))
        with graceful_shutdown():
            with StatusLine(terminal.err) as status:
                status.show(f"Starting Ray, which logs to {terminal.log}")
                running.enter_context(own_ray(with_dashboard=True))
                running.enter_context(exiting_if_raylet_dies(terminal.err))
                status.show("Starting Ray Serve")
                _deploy(file, config, status, terminal)
                block = _ready_banner(config, terminal.log)
            Console(file=terminal.out, soft_wrap=True).print(block)
            watch_updates()


def _check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        raise click.ClickException(
            f"Cannot listen on {host}:{port} ({cause}): choose another --port or --host."
        ) from None


def _models(application: ServeApplicationSchema) -> list[ModelConfig]:
    return AppConfig.model_validate(application.args).models


def _deploy(file: str, config: ServeDeploySchema, status: StatusLine, terminal: Terminal) -> None:
    names = {
        model.deployment_name: model.served_name
        for each in filter(is_ours, config.applications)
        for model in _models(each)
    }

    def follow(application: ApplicationStatusOverview) -> None:
        # Fail now, since Serve would keep restarting a replica that cannot start.
        if refused := [
            each.message for each in application.deployments.values() if "failed to start" in each.message
        ]:
            raise click.ClickException(refused[0])
        waiting = [name for name, each in application.deployments.items() if each.status != "HEALTHY"]
        if waiting:
            status.show("Loading " + ", ".join(names.get(name, f"the {name}") for name in waiting))

    try:
        with raising_serve_errors():
            scripts.run.main([file, "--non-blocking"], standalone_mode=False)
        wait_until_running([application.name for application in config.applications], follow)
    except click.ClickException as error:
        raise terminal.failure(error.message) from None


def _ready_banner(config: ServeDeploySchema, log: Path) -> Text:
    http, rows = config.http_options, []
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(http.host, http.host)
    origin = (
        f"{'https' if http.ssl_certfile else 'http'}://{f'[{host}]' if ':' in host else host}:{http.port}"
    )
    for application in filter(is_ours, config.applications):
        url = origin + (application.route_prefix or "").rstrip("/")
        rows += [("Address", f"{url}/v1"), ("Page", f"{url}/")]
        cards = serve.get_app_handle(application.name).models.remote().result()["data"]
        for model, card in zip(_models(application), cards, strict=False):
            rows += _model_rows(application.name, model, card)
    if api_key():
        rows.append(("Key", "required"))
    elif not is_loopback(http.host):
        rows.append(("Key", f"NONE: anyone who can reach {http.host} may use the server. Set --api-key."))
    block = Text.assemble("\n", ("gramserve is ready", "bold green"), "\n\n")
    for label, value in (*rows, ("Log", str(log))):
        block.append(f"  {label:<11}", "dim").append(f"{value}\n")
    return block.append("\nCtrl-C stops it.")


def _model_rows(application: str, model: ModelConfig, card: dict[str, Any]) -> list[tuple[str, str]]:
    markers = card["dialect"]["thinking_markers"]
    dialect = f"{card['dialect']['tool_format']} tool calls, " + (
        f"thinks in {markers[0].strip()}" if markers else "no thinking"
    )
    rows = [("Model", f"{model.served_name}, for {card['max_model_len']:,} tokens")]
    if model.starts_at_zero:
        rows.append(("  Device", "none until a request names it"))
    else:
        replica = serve.get_deployment_handle(model.deployment_name, application).describe.remote().result()
        rows += [("  Device", replica["device"]), ("  Weights", replica["weights"])]
    rows.append(("  Dialect", dialect))
    rows += [("  Images", f"up to {card['max_images']} in a request")] if card["max_images"] else []
    return [*rows, *([("  Adapters", ", ".join(model.adapters))] if model.adapters else [])]
