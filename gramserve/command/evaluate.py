"""`gramserve eval`: answers rows that have labels, and reports how the answers compare with them."""

from contextlib import ExitStack
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click
from rich.console import Console

from gramserve.batch.errors import naming_file
from gramserve.batch.labelling import LabellingOptions
from gramserve.command.jobs import PROMPT_HELP, JobFlags, job_flags, reporting_job_errors
from gramserve.command.schemas import opened_schema
from gramserve.transport.servers import Json

if TYPE_CHECKING:
    from gramserve.evaluation.report import Run

_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("eval", short_help="Measure answers against labels, and calibrate.")
@click.option("--prompt", "prompts", metavar="TEMPLATE", multiple=True, required=True, help=PROMPT_HELP)
@click.option("--model", "models", multiple=True, help="The model to start or, with --url, to ask for.")
@click.option("-o", "--output", type=_FILE, help="Keep the answers in this table, and reuse them next time.")
@click.option(
    "--loose",
    metavar="FIELD",
    multiple=True,
    help="In this field, a text that is nine tenths alike is right.",
)
@click.option("--max-error", type=_SHARE, metavar="SHARE", help="Of the fields that will need no review.")
@click.option("--level", type=_SHARE, default=0.9, show_default=True, help="How sure that promise must be.")
@click.option("--save", type=_FILE, help="Write the calibration for `batch --calibration`.")
@job_flags
def evaluate(
    prompts: tuple[str, ...],
    models: tuple[str, ...],
    output: Path | None,
    loose: tuple[str, ...],
    max_error: float | None,
    level: float,
    save: Path | None,
    **others: Any,
) -> None:
    """Labels the rows of INPUT as `batch` would, and compares the answers with the labels in its columns.

    Give --model or --prompt several times to compare them side by side.
    """
    flags, variants = JobFlags.parse(others, has_model=bool(models)), list(product(models or [None], prompts))
    if flags.schema is None:
        raise click.UsageError("Give --schema.")
    if save and not max_error:
        raise click.UsageError("--save needs --max-error, as in --max-error 0.05.")
    if max_error and variants[1:]:
        raise click.UsageError("--max-error is for one model and one prompt. Compare first, and then choose.")
    from gramserve.evaluation.report import Run, print_report
    from gramserve.evaluation.task import Evaluation

    console, runs = Console(markup=False, highlight=False, emoji=False, soft_wrap=True), []
    with reporting_job_errors(), ExitStack() as stack:
        schema, validator = stack.enter_context(opened_schema(flags.schema))
        options = LabellingOptions(
            id_column=flags.id_column, max_tokens=flags.max_tokens, validator=validator
        )
        output = output or Path(stack.enter_context(TemporaryDirectory(prefix="gramserve-")), "answers.csv")
        source = flags.source()
        labellers = {prompt: flags.labeller(source, schema, prompt) for prompt in prompts}
        labelled = Evaluation(source, list(labellers.values()), flags.expected, loose, flags.limit)
        for note in labelled.notes:
            click.echo(note, err=True)
        for number, (model, prompt) in enumerate(variants, start=1):
            own_output = output.with_stem(f"{output.stem}-{number}") if variants[1:] else output
            task = labelled.task(own_output, labellers[prompt], options)
            with flags.finished_job(task, own_output, model) as job:
                made_for = job.journal.fact("job")
                names = [made_for["model"]] * (len(prompts) == 1 or len(models) > 1)
                names += [f"prompt {prompts.index(prompt) + 1}"] * (len(prompts) > 1)
                runs.append(Run(", ".join(names), labelled.judged(job.results())))
        print_report(runs, console)
        if max_error:
            _calibrate(
                runs[0], made_for, labellers[prompts[0]].prompt.columns, max_error, level, save, console
            )


def _calibrate(
    run: "Run",
    made_for: Json,
    columns: list[str],
    max_error: float,
    level: float,
    save: Path | None,
    console: Console,
) -> None:
    from gramserve.calibration import Calibration, field_name
    from gramserve.evaluation.fitting import fit

    fitted = fit([row.judgement.entries for row in run.rows])
    threshold = fitted.thresholds.choose(max_error, level)
    share = (fitted.probabilities < threshold).mean()
    console.print(
        f"\nReview the fields whose probability is under {threshold:.3f}: about {share:.0%} of them."
    )
    console.print(
        f"In rows like these, at most {100 * max_error:g}% of the rest are wrong (level {level:g})."
    )
    if save:
        calibration = Calibration(
            made_for={
                key: value for key, value in made_for.items() if key not in ("--quantization", "--dtype")
            },
            columns=columns,
            labelled_fields=sorted({field_name(each.entry) for each in run.entries()}),
            max_error=max_error,
            level=level,
            threshold=threshold,
            weights=fitted.weights,
        )
        with naming_file(save):
            calibration.write(save)
        console.print(f"Saved. Add --calibration {save} to `gramserve batch`.")
