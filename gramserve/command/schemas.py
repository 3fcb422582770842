"""Reads the SCHEMA of `check`, `batch` and `eval`: a JSON or YAML file, or `module:PydanticModel`."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import click
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from gramserve.batch.labelling import Validator
from gramserve.command.shadowing import USERS_PATH

_MODEL = re.compile(r"(?P<module>.+?)(\.py)?:(?P<name>[\w.]+)")
_MODEL_PROCESS = Path(__file__).with_name("model_process.py")


class UsersSchema(NamedTuple):
    schema: Any
    validator: Validator | None = None


@contextmanager
def opened_schema(source: str) -> Iterator[UsersSchema]:
    if Path(source).exists() or not (named := _MODEL.fullmatch(source)):
        yield UsersSchema(_of_file(Path(source)))
        return
    module = Path(os.path.relpath(named["module"]))
    folder = module.parent if ".." in module.parts else Path()
    with _of_model(f"{'.'.join(module.relative_to(folder).parts)}:{named['name']}", folder) as opened:
        yield opened


def _of_file(path: Path) -> Any:
    try:
        if path.suffix.lower() in (".yaml", ".yml"):
            # YAML 1.2, as OpenAPI has it: under PyYAML's 1.1, `enum: [yes, NO]` would hold booleans.
            return json.loads(json.dumps(YAML(typ="safe", pure=True).load(path.read_bytes()), default=str))
        return json.loads(path.read_bytes())
    except OSError as error:
        raise click.ClickException(
            f"Cannot read the schema {path} ({error.strerror}): give a file, or module:Model."
        ) from None
    except (ValueError, RecursionError, YAMLError) as error:
        raise click.ClickException(f"{path} cannot be read as a schema: {error}") from None


@contextmanager
def _of_model(name: str, folder: Path) -> Iterator[UsersSchema]:
    """Imports the model in a child process, where the user's packages win over ours of the same name."""
    command, pipe = [sys.executable, "-P", str(_MODEL_PROCESS), name, str(folder)], subprocess.PIPE
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=log,
            bufsize=0,
            process_group=0,
            env=os.environ | {"PYTHONPATH": USERS_PATH},
        ) as child,
    ):
        assert child.stdin and child.stdout
        questions, replies = child.stdin, child.stdout

        def reply(failure: str) -> Any:
            if line := replies.readline():
                return json.loads(line)
            status = child.wait()
            raise click.ClickException(f"{name} {failure}: {_cause(log) or f'it exits with {status}'}")

        def validator(answer: str) -> str | None:
            questions.write(json.dumps(answer).encode() + b"\n")
            error: str | None = reply("cannot validate")
            return error

        try:
            yield UsersSchema(reply("gives no schema"), validator)
        finally:
            child.kill()


def _cause(log: IO[str]) -> str:
    log.seek(0)
    return "".join(re.findall(r"^[\w.]+: .+", log.read(), re.MULTILINE)[-1:])
