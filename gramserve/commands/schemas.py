"""Reads the SCHEMA of `check` and `batch`: a JSON or YAML file, or `module:PydanticModel`."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import click
import yaml

_MODEL = re.compile(r"(?P<module>[\w./-]+?)(\.py)?:(?P<name>[\w.]+)")
_PRINT_SCHEMA = """
import contextlib, json, pkgutil, sys, pydantic
with contextlib.redirect_stdout(sys.stderr):
    schema = pydantic.TypeAdapter(pkgutil.resolve_name(sys.argv[1])).json_schema()
print(json.dumps(schema))
"""


def read_schema(source: str) -> Any:
    path = Path(source)
    if not path.exists() and (named := _MODEL.fullmatch(source)):
        return _of_model(f"{named['module'].removeprefix('./').replace('/', '.')}:{named['name']}")
    try:
        if path.suffix in (".yaml", ".yml"):
            return json.loads(json.dumps(yaml.safe_load(path.read_bytes()), default=str))
        return json.loads(path.read_bytes())
    except OSError as error:
        raise click.ClickException(
            f"Cannot read the schema {source} ({error.strerror}): give a file, or module:Model."
        ) from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise click.ClickException(f"{source} cannot be read as a schema: {error}") from None


def _of_model(name: str) -> Any:
    """In a process of its own, where the user's packages come first, even if ours have the same names."""
    child = subprocess.run(
        [sys.executable, "-c", _PRINT_SCHEMA, name], capture_output=True, text=True, check=False
    )
    if child.returncode:
        causes = re.findall(r"^[\w.]+: .+", child.stderr, re.MULTILINE) or [
            f"it exits with {child.returncode}"
        ]
        raise click.ClickException(f"{name} gives no schema: {causes[-1]}")
    return json.loads(child.stdout)
