"""`gramserve serve`: turns flags into a Serve config."""

import os
from pathlib import Path
from typing import Any

import click
import yaml

from gramserve.command.models import DEFAULT_MODEL, given, model_flags, validated_config


def _by_name(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    by_name = dict(pair.partition("=")[::2] for pair in pairs)
    if len(by_name) < len(pairs) or not all(by_name.values()):
        raise click.BadParameter("Give each its own name, as in invoices=./invoice-lora.")
    return by_name or None


@click.command(short_help="Serve models on this machine.")
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option("--name", help="What requests call the model. By default, its id.")
@click.option("--host", help="By default 127.0.0.1. Ray's own ports stay on loopback whatever it is.")
@click.option("--port", type=click.IntRange(1, 65535), metavar="PORT", help="By default 8000.")
@click.option(
    "--api-key", envvar="GRAMSERVE_API_KEY", show_envvar=True, metavar="KEY", help="Callers must send it."
)
@click.option("--allow-no-key", is_flag=True, help="Serve anyone who can reach --host, with no key.")
@model_flags
@click.option(
    "--adapter",
    "adapters",
    multiple=True,
    metavar="NAME=ID",
    callback=_by_name,
    help="A LoRA adapter's folder or hub id.",
)
@click.option("--tool-format", metavar="FAMILY", help="How the model writes calls, if it is not detected.")
@click.option("--allowed-origins", multiple=True, metavar="ORIGIN", help="A site whose pages may call.")
@click.option("--log-prompts", is_flag=True, help="Put prompts in the log.")
@click.option(
    "--log-file", type=click.Path(dir_okay=False, path_type=Path), help="By default a temporary one."
)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A cluster.yaml, in place of MODEL and its flags.",
)
@click.option("--print-config", is_flag=True, help="Print the yaml that the flags amount to, and stop.")
def serve(
    models: tuple[str, ...],
    host: str | None,
    port: int | None,
    api_key: str | None,
    allow_no_key: bool,
    allowed_origins: tuple[str, ...],
    log_prompts: bool,
    log_file: Path | None,
    config: Path | None,
    print_config: bool,
    **settings: Any,
) -> None:
    """Serves each MODEL: a hub id, a folder or a GGUF file. Without one, it serves granite-4.0-350m."""
    from ray.serve.schema import ServeApplicationSchema

    from gramserve.command.launch.config_file import is_ours, read_config_file

    shared = given(allowed_origins=list(allowed_origins) or None, log_prompts=log_prompts or None)
    if config and (models or shared or given(**settings)):
        raise click.UsageError("--config holds the models and their settings, so give none beside it.")
    if config:
        written = read_config_file(config).model_dump(mode="json", exclude_unset=True)
    else:
        written = _config_for(models or (DEFAULT_MODEL,), given(**settings), shared)
    written["http_options"] = (
        {"host": "127.0.0.1", "port": 8000} | written.get("http_options", {}) | given(host=host, port=port)
    )
    for application in written["applications"] if allow_no_key else ():
        if is_ours(ServeApplicationSchema.model_validate(application)):
            application["args"]["allow_no_key"] = True
    if print_config:
        click.echo(yaml.safe_dump(written, sort_keys=False), nl=False)
        return
    if api_key is not None:
        os.environ["GRAMSERVE_API_KEY"] = api_key
    from gramserve.command.serving import serve_until_stopped

    serve_until_stopped(written, log_file)


def _config_for(models: tuple[str, ...], settings: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    from deployments.serve_compat import CONTROLLER_VARIABLES
    from gramserve.command.launch.config_file import BUILDER

    if file := next((each for each in models if each.endswith((".yaml", ".yml"))), None):
        raise click.ClickException(f"{file} is no model: write `--config {file}`.")
    validated_config(args := {"models": [{"id": model, **settings} for model in models], **shared})
    return {
        "http_options": {},
        "controller_options": {"runtime_env": {"env_vars": CONTROLLER_VARIABLES}},
        "applications": [{"name": "gramserve", "import_path": BUILDER, "args": args}],
    }
