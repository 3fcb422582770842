"""Reads a Serve config file strictly. Serve ignores a misspelt key, and may then listen on every address."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import yaml
from click import ClickException
from pydantic import BaseModel, ValidationError
from ray.serve.schema import ServeApplicationSchema, ServeDeploySchema

from deployments.config import AppConfig
from deployments.ingress.access import why_not_to_serve

BUILDER = "deployments.app:build"


def is_ours(application: ServeApplicationSchema) -> bool:
    return application.import_path.replace(":", ".") == BUILDER.replace(":", ".")


def our_args(config: ServeDeploySchema) -> list[dict[str, Any]]:
    return [application.args for application in filter(is_ours, config.applications)]


@contextmanager
def as_file(config: ServeDeploySchema) -> Iterator[str]:
    """Yields the path of a temporary copy of `config`, since `serve run` reads only files."""
    with NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True), file)
        file.flush()
        yield file.name


def read_config_file(path: Path) -> ServeDeploySchema:
    try:
        written = yaml.safe_load(path.read_bytes())
        config = ServeDeploySchema.model_validate(written)
        problems = [*_unknown_keys(written, config, ""), *_bad_args(config)]
    except yaml.YAMLError as error:
        problems = [str(error)]
    except ValidationError as error:
        problems = list(_problems(error))
    if problems:
        raise ClickException("\n  ".join([f"{path} cannot be served:", *problems]))
    return config


def check_access(config: ServeDeploySchema) -> None:
    """Refuses an exposed address with no API key before Ray starts. The ingress would too, but much later."""
    for application in filter(is_ours, config.applications):
        if application.route_prefix is None or config.proxy_location == "Disabled":
            continue
        allow_no_key = AppConfig.model_validate(application.args).allow_no_key
        environment = os.environ | application.runtime_env.get("env_vars", {})
        if refusal := why_not_to_serve(config.http_options.host, allow_no_key, environment=environment):
            raise ClickException(refusal)


def _unknown_keys(written: object, read: object, at: str) -> Iterator[str]:
    if isinstance(written, list) and isinstance(read, list):
        for index, pair in enumerate(zip(written, read, strict=False)):
            yield from _unknown_keys(*pair, f"{at}{index}.")
    elif isinstance(written, dict) and isinstance(read, BaseModel):
        known = type(read).model_fields
        for key, value in written.items():
            if key in known:
                yield from _unknown_keys(value, getattr(read, key), f"{at}{key}.")
            else:
                close = get_close_matches(str(key).lower(), known, n=1)
                yield f"{at}{key}: Unknown key" + (f". Did you mean `{close[0]}`?" if close else "")


def _bad_args(config: ServeDeploySchema) -> Iterator[str]:
    for index, application in enumerate(config.applications):
        if is_ours(application):
            try:
                AppConfig.model_validate(application.args)
            except ValidationError as error:
                yield from _problems(error, "applications", index, "args")


def _problems(error: ValidationError, *at: str | int) -> Iterator[str]:
    for each in error.errors():
        where = ".".join(map(str, (*at, *each["loc"]))) or "The file"
        yield f"{where}: {each['msg'].removeprefix('Value error, ')}"
