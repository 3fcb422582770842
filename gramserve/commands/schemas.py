"""Reads the SCHEMA of `check` and `batch`: a JSON or YAML file, or `module:PydanticModel`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import click
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

_MODEL = re.compile(r"(?P<module>.+?)(\.py)?:(?P<name>[\w.]+)")
_PRINT_SCHEMA = """
import contextlib, json, pkgutil, sys, pydantic
sys.path.insert(0, sys.argv[2])
with contextlib.redirect_stdout(sys.stderr):
    schema = pydantic.TypeAdapter(pkgutil.resolve_name(sys.argv[1])).json_schema()
print(json.dumps(schema))
"""


def read_schema(source: str) -> Any:
    path = Path(source)
    if not path.exists() and (named := _MODEL.fullmatch(source)):
        module = Path(os.path.relpath(named["module"]))
        folder = module.parent if ".." in module.parts else Path()
        return _of_model(f"{'.'.join(module.relative_to(folder).parts)}:{named['name']}", folder)
    try:
        if path.suffix in (".yaml", ".yml"):
            # YAML 1.2, as OpenAPI has it: under PyYAML's 1.1, `enum: [yes, NO]` would hold booleans.
            return json.loads(json.dumps(YAML(typ="safe", pure=True).load(path.read_bytes()), default=str))
        return json.loads(path.read_bytes())
    except OSError as error:
        raise click.ClickException(
            f"Cannot read the schema {source} ({error.strerror}): give a file, or module:Model."
        ) from None
    except (ValueError, RecursionError, YAMLError) as error:
        raise click.ClickException(f"{source} cannot be read as a schema: {error}") from None


def _of_model(name: str, folder: Path) -> Any:
    """In a process of its own, where the user's packages come first, even if ours have the same names."""
    child = subprocess.run(
        [sys.executable, "-c", _PRINT_SCHEMA, name, folder], capture_output=True, text=True, check=False
    )
    if child.returncode:
        causes = re.findall(r"^[\w.]+: .+", child.stderr, re.MULTILINE) or [
            f"it exits with {child.returncode}"
        ]
        raise click.ClickException(f"{name} gives no schema: {causes[-1]}")
    return json.loads(child.stdout)
