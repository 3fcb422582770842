"""What `batch` and `eval` share: their flags, and the server that a job uses or starts."""

import asyncio
import hashlib
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TextIO

import click

from grammar_cache.request_errors import GramserveError
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.folders import TEXT
from gramserve.batch.inputs.source import Source
from gramserve.batch.job import Job, opened_job
from gramserve.batch.labeller import Labeller
from gramserve.batch.prompt import Prompt
from gramserve.batch.shapes import shape_of
from gramserve.batch.tasks import Task
from gramserve.command.models import F, given, model_flags, prepare_all, validated_config, without_traceback
from gramserve.command.terminal import StatusLine, logging_to
from gramserve.errors import CalibrationError
from gramserve.transport.servers import HttpServer, RayServer, Server

_CONCURRENCY = 64
_INTERRUPTED = 130

_FLAGS = [
    click.argument("input_path", metavar="INPUT", type=click.Path(exists=True, path_type=Path)),
    click.option("--schema", help="A JSON or YAML file, or module:PydanticModel."),
    click.option("--system", metavar="TEXT", help="A system message before each row."),
    click.option(
        "--examples",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Labelled rows to show the model before each row.",
    ),
    click.option(
        "--expected", metavar="COLUMN", help="The labels as JSON. By default each field has a column."
    ),
    click.option(
        "--files",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="A folder. A row's {text} is the file in it that its column `file` names.",
    ),
    click.option("--url", help="Of a running server."),
    click.option("--api-key", envvar="GRAMSERVE_API_KEY", show_envvar=True, metavar="KEY", help="For --url."),
    click.option("--id", "id_column", metavar="COLUMN", help="By default a row's number, or a file's name."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Take only the first N rows."),
    click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Of each answer."),
    click.option("--temperature", type=click.FloatRange(0, 2), metavar="T", help="By default 0."),
    click.option("--encoding", default="utf-8", show_default=True, help="Of INPUT."),
    click.option("--concurrency", type=click.IntRange(1), metavar="N", help="How many rows are in flight."),
]
PROMPT_HELP = "{column} stands for a row's value. A folder's are {text} and {file}."


def job_flags(command: F) -> F:
    command = model_flags(command)
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


class _Connection(NamedTuple):
    server: Server
    concurrency: int
    terminal: TextIO


@dataclass(frozen=True)
class JobFlags:
    input_path: Path
    schema: str | None
    system: str | None
    examples: Path | None
    expected: str | None
    files: Path | None
    url: str | None
    api_key: str | None
    id_column: str | None
    limit: int | None
    max_tokens: int | None
    temperature: float | None
    encoding: str
    concurrency: int | None
    model_settings: dict[str, Any]

    @classmethod
    def parse(cls, flags: dict[str, Any], has_model: bool) -> Self:
        job_settings = {each.name: flags[each.name] for each in fields(cls) if each.name in flags}
        parsed = cls(
            **job_settings, model_settings=given(**{key: flags[key] for key in flags.keys() - job_settings})
        )
        if not (parsed.url or has_model):
            raise click.UsageError("Give --url for a running server, or --model to start one.")
        if parsed.url and (setting := next(iter(parsed.model_settings), None)):
            raise click.UsageError(f"--{setting.replace('_', '-')} is for a model to start, not for --url.")
        return parsed

    def source(self) -> Source:
        return Source(self.input_path, self.encoding, self.files)

    def labeller(self, source: Source, schema: Any, template: str) -> Labeller:
        prompt = Prompt.parse(template, source.has_column, TEXT if source.has_a_file_for_each_row else None)
        prompt = replace(prompt, system=self.system or None)
        if self.examples:
            from gramserve.evaluation.examples import read_examples

            labelled = Source(self.examples, self.encoding, self.files)
            prompt = replace(
                prompt, examples=read_examples(labelled, prompt.columns, shape_of(schema), self.expected)
            )
        return Labeller(schema, prompt, self.temperature or 0.0)

    @contextmanager
    def finished_job(
        self, task: Task, output: Path, model: str | None, names_model: bool = True
    ) -> Iterator[Job]:
        """Runs the job to its end. With neither `model` nor `names_model`, each row names its own model."""
        running = HttpServer(self.url, self.api_key) if self.url else None
        if running and not model and names_model:
            model = asyncio.run(running.model_identity(None))["model"]
        weights = {f"--{key}": self.model_settings.get(key) for key in ("quantization", "dtype")}
        with opened_job(task, output, {"model": model} | weights) as job:
            if running:
                self._run(job, model, _Connection(running, _CONCURRENCY, sys.stderr))
            elif job.pending:
                # A resumed job keeps the revision that it began with, even if the hub has a newer one.
                source = (job.journal.has_answers and job.journal.fact("source")) or _pinned(str(model))
                job.journal.write(source=source)
                with _started(source, {"name": model, **self.model_settings}, output) as connection:
                    self._run(job, model, connection)
            else:
                task.check_model(job.journal.fact("job"))
                job.write_output()
            task.check_input()
            yield job

    def _run(self, job: Job, model: str | None, connection: _Connection) -> None:
        asyncio.run(
            job.run(connection.server, model, self.concurrency or connection.concurrency, connection.terminal)
        )


@contextmanager
def reporting_job_errors() -> Iterator[None]:
    try:
        with without_traceback():
            yield
    except (BatchError, CalibrationError, GramserveError) as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        click.echo("\nStopped. With the same --output, the same command goes on from here.", err=True)
        sys.exit(_INTERRUPTED)


def _pinned(model_id: str) -> str:
    from replicas.model.checkpoints.files import pinned_model

    return pinned_model(model_id)


@contextmanager
def _started(source: str, settings: dict[str, Any], output: Path) -> Iterator[_Connection]:
    from deployments.serve_compat import cluster_address
    from replicas.sources.local import local_path

    model = {"id": local_path(source) or source, **settings}  # a local path must be made absolute
    config = validated_config({"models": [model]})
    prepare_all(config.models, runs_here=not cluster_address())
    from gramserve.command.launch.job_application import job_application
    from gramserve.command.launch.raylet import exiting_if_raylet_dies

    # A job that was killed leaves its application on a cluster, and its next run finds it by this name.
    # The host name is included, since the same path on another machine belongs to another job.
    place = socket.gethostname().encode() + bytes(output.resolve())
    name = f"gramserve-batch-{hashlib.sha256(place).hexdigest()[:8]}"
    with logging_to(None) as terminal, ExitStack() as running:
        with StatusLine(terminal.err) as status:
            status.show(f"Starting {model['name']}. Ray logs to {terminal.log}")
            running.enter_context(exiting_if_raylet_dies(terminal.err))
            try:
                concurrency = running.enter_context(job_application(name, model))
            except (RuntimeError, ConnectionError) as error:
                raise terminal.failure(str(error)) from None
        yield _Connection(RayServer(name), concurrency, terminal.err)
