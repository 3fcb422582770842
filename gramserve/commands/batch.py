"""`gramserve batch`: its flags, and the server that it uses or starts."""

import asyncio
import hashlib
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import click

from gramserve.batch.errors import BatchError
from gramserve.batch.journal import Journal
from gramserve.batch.run import run
from gramserve.batch.tasks import Labelling, OpenAIBatch, Task
from gramserve.commands.models import checked, given, model_flags, one_sentence, prepare_all
from gramserve.commands.schemas import read_schema
from gramserve.commands.terminal import Stages, logging_to
from gramserve.errors import GramserveError
from gramserve.servers import HttpServer, RayServer, Server

_CONCURRENCY = 64
_INTERRUPTED = 130


class _Reached(NamedTuple):
    server: Server
    concurrency: int
    terminal: TextIO


@click.command(short_help="Label a file or a folder.")
@click.argument("source", metavar="INPUT", type=click.Path(exists=True, path_type=Path))
@click.option("--schema", help="A JSON or YAML file, or module:PydanticModel.")
@click.option(
    "--prompt",
    metavar="TEMPLATE",
    help="{column} stands for a row's value. A folder's are {text} and {file}.",
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .jsonl or .csv file.",
)
@click.option("--url", help="Of a running server.")
@click.option("--model", help="The model to start or, with --url, to ask for.")
@click.option("--api-key", envvar="GRAMSERVE_API_KEY", show_envvar=True, metavar="KEY", help="For --url.")
@click.option("--id", "id_column", metavar="COLUMN", help="By default a row's number, or a file's name.")
@click.option("--fields", is_flag=True, help="Add each value's confidence and source.")
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Of each answer.")
@click.option("--temperature", type=click.FloatRange(0, 2), metavar="T", help="By default 0.")
@click.option("--encoding", default="utf-8", show_default=True, help="Of INPUT.")
@click.option("--concurrency", type=click.IntRange(1), metavar="N", help="How many rows are in flight.")
@model_flags
def batch(
    source: Path,
    schema: str | None,
    prompt: str | None,
    output: Path,
    url: str | None,
    model: str | None,
    api_key: str | None,
    id_column: str | None,
    fields: bool,
    max_tokens: int | None,
    temperature: float | None,
    encoding: str,
    concurrency: int | None,
    **settings: Any,
) -> None:
    """Labels each row of INPUT: a JSONL, CSV or Parquet file, or a folder of texts, images and PDFs.

    Without --schema and --prompt, INPUT is a file of requests in OpenAI's batch format.
    If the job is stopped, the same command goes on with it.
    """
    options = given(fields=fields or None, max_tokens=max_tokens, temperature=temperature)
    if not (url or model):
        raise click.UsageError("Give --url for a running server, or --model to start one.")
    if url and (setting := next(iter(given(**settings)), None)):
        raise click.UsageError(f"--{setting.replace('_', '-')} is for a model to start, not for --url.")
    if (schema is None) != (prompt is None) or (schema is None and (options or id_column)):
        raise click.UsageError("Give both --schema and --prompt, unless INPUT is an OpenAI batch file.")
    try:
        with one_sentence():
            task: Task
            if schema is not None and prompt is not None:
                task = Labelling(source, encoding, output, read_schema(schema), prompt, id_column, options)
            else:
                task = OpenAIBatch(source, encoding, output)
            _finish(
                task, output, HttpServer(url, api_key) if url else None, model, given(**settings), concurrency
            )
    except (BatchError, GramserveError) as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        click.echo("\nStopped. The same command goes on from here.", err=True)
        sys.exit(_INTERRUPTED)


def _finish(
    task: Task,
    output: Path,
    running: Server | None,
    model: str | None,
    settings: dict[str, Any],
    concurrency: int | None,
) -> None:
    total = task.count()
    if running and not model and isinstance(task, Labelling):
        model = asyncio.run(running.call("models"))["data"][0]["id"]
    weights = {f"--{key}": settings[key] for key in ("quantization", "dtype") if key in settings}
    source = _pinned(model) if model and not running else None
    with Journal(output, task.identity() | {"model": model} | weights, task.header, source) as journal:
        if journal.finished < total:
            at_hand = nullcontext(_Reached(running, _CONCURRENCY, sys.stderr)) if running else None
            with at_hand or _started(str(journal.source), {"name": model, **settings}, output) as reached:
                rows = run(
                    task,
                    total,
                    model,
                    journal,
                    reached.server,
                    concurrency or reached.concurrency,
                    reached.terminal,
                )
                asyncio.run(rows)
        click.echo(
            f"{output} is complete: {total - journal.failed:,} answered, {journal.failed:,} failed.", err=True
        )


def _pinned(model_id: str) -> str:
    from replicas.model.checkpoints.files import pinned_model

    return pinned_model(model_id)


@contextmanager
def _started(source: str, settings: dict[str, Any], output: Path) -> Iterator[_Reached]:
    from deployments.serve_compat import cluster_address
    from replicas.model.checkpoints.local import local_path

    model = {"id": local_path(source) or source, **settings}  # a path has yet to be made absolute
    config = checked({"models": [model]})
    prepare_all(config.models, runs_here=not cluster_address())
    from deployments.launch.job_application import job_application
    from deployments.launch.raylet import exiting_with_the_raylet

    # A job that was killed leaves its application on a cluster, and its next run finds it by this name.
    # The same path on another machine is another job's.
    place = socket.gethostname().encode() + bytes(output.resolve())
    name = f"gramserve-batch-{hashlib.sha256(place).hexdigest()[:8]}"
    with logging_to(None) as terminal, ExitStack() as running:
        with Stages(terminal.err) as stages:
            stages.show(f"Starting {model['name']}. Ray logs to {terminal.log}")
            running.enter_context(exiting_with_the_raylet(terminal.err))
            try:
                concurrency = running.enter_context(job_application(name, model))
            except (RuntimeError, ConnectionError) as error:
                raise terminal.failure(str(error)) from None
        yield _Reached(RayServer(name), concurrency, terminal.err)
