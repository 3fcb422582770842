"""`gramserve batch`: its flags, and the summary that it prints at the end."""

import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from gramserve.batch.job import Job
from gramserve.batch.labelling import Labelling, LabellingOptions
from gramserve.batch.openai_batch import OpenAIBatch
from gramserve.batch.tasks import Task
from gramserve.calibration import Calibration
from gramserve.command.jobs import PROMPT_HELP, JobFlags, job_flags, reporting_job_errors
from gramserve.command.schemas import opened_schema

SOME_ROWS_FAILED = 3
"""The exit status of a job that finished, but with rows that failed or were cut."""

_ONLY_FOR_LABELLING = ("system", "examples", "files", "id_column", "max_tokens", "temperature")
_SHOWN_ERRORS = 3


@click.command(short_help="Label a file or a folder.")
@click.option("--prompt", metavar="TEMPLATE", help=PROMPT_HELP)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .jsonl, .csv, .parquet or .xlsx file.",
)
@click.option("--model", help="The model to start or, with --url, to ask for.")
@click.option("--fields", is_flag=True, help="Add each value's confidence and source, as JSON.")
@click.option("--explode", metavar="POINTER", help="Write a row for each item of this list, as in /items.")
@click.option(
    "--calibration",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="From `eval --save`. Says which fields need review.",
)
@job_flags
def batch(
    prompt: str | None,
    output: Path,
    model: str | None,
    fields: bool,
    explode: str | None,
    calibration: Path | None,
    **others: Any,
) -> None:
    """Labels each row of INPUT: a JSON, CSV, Excel or Parquet file, or a folder of texts, images and PDFs.

    Without --schema and --prompt, INPUT is a file of requests in OpenAI's batch format.
    The same command goes on with a job that was stopped, and asks again about rows that failed or changed.
    """
    flags = JobFlags.parse(others, has_model=bool(model))
    labels_rows = (
        fields or explode or calibration or any(others[key] is not None for key in _ONLY_FOR_LABELLING)
    )
    if (flags.schema is None) != (prompt is None) or (prompt is None and labels_rows):
        raise click.UsageError("Give both --schema and --prompt, unless INPUT is an OpenAI batch file.")
    with reporting_job_errors(), ExitStack() as stack:
        task: Task
        source = flags.source()
        if flags.schema is not None and prompt is not None:
            schema, validator = stack.enter_context(opened_schema(flags.schema))
            options = LabellingOptions(
                id_column=flags.id_column,
                limit=flags.limit,
                max_tokens=flags.max_tokens,
                shows_fields=fields,
                explode=explode,
                calibration=Calibration.read(calibration) if calibration else None,
                validator=validator,
            )
            task = Labelling(source, output, flags.labeller(source, schema, prompt), options)
        else:
            task = OpenAIBatch(source, output, flags.limit)
        _print_summary(
            stack.enter_context(flags.finished_job(task, output, model, prompt is not None)), output
        )


def _print_summary(job: Job, output: Path) -> None:
    counts, errors = Counter[str](), list[str]()
    for entry, answer in job.results():
        counts[answer.outcome] += 1
        if answer.error and len(errors) < _SHOWN_ERRORS:
            errors.append(f"{entry.name} failed: {answer.error}")
    if (unshown := counts["failed"] - len(errors)) > 0:
        errors.append(f"{unshown:,} more failed. The output has each row's error.")
    if counts.total() == counts["answered"]:
        click.echo(f"{output} is complete: {counts['answered']:,} answered, 0 failed.", err=True)
        return
    advice = ["The same command asks again about the rows that failed."] * bool(counts["failed"])
    advice += ["With a higher --max-tokens, it asks again about those that were cut."] * bool(counts["cut"])
    tally = ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in ("answered", "failed", "cut"))
    click.echo("\n".join([*errors, f"{output} has {tally}.", *advice]), err=True)
    sys.exit(SOME_ROWS_FAILED)
