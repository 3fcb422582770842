"""Splits labelled rows at random, many times, and tests a calibration from one part on the other.

It takes the table that `gramserve eval --output` wrote, and so needs no model.
"""

import argparse
import random
from contextlib import closing, suppress
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.report import Row, print_rows
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.source import Source
from gramserve.batch.journal import Journal, journal_path
from gramserve.batch.labeller import Labeller
from gramserve.batch.labelling import LabellingOptions
from gramserve.batch.prompt import Prompt
from gramserve.calibration import probability_of
from gramserve.evaluation.fitting import fit
from gramserve.evaluation.judging import JudgedEntry
from gramserve.evaluation.statistics import auroc, calibration_error
from gramserve.evaluation.task import Evaluation

MAX_ERRORS = (0.05, 0.1, 0.2)
LEVEL = 0.9


def judged_rows(options: argparse.Namespace) -> list[list[JudgedEntry]]:
    source = Source(options.input, "utf-8")
    with closing(Journal(options.output, journal_path(options.output))) as journal:
        job = journal.fact("job")
        labeller = Labeller(job["schema"], Prompt.parse(job["prompt"], source.has_column))
        evaluation = Evaluation(source, [labeller], options.expected, options.loose, None)
        entries = evaluation.task(options.output, labeller, LabellingOptions()).snapshot
        results = [(entry, answer) for entry in entries if (answer := journal.answer(entry.key))]
    return [row.judgement.entries for row in evaluation.judged(results)]


def measure(rows: list[list[JudgedEntry]], labelled: int, splits: int) -> list[Row]:
    rng, rankings, gaps = random.Random(0), [], []
    passed: dict[float, list[np.ndarray]] = {each: [] for each in MAX_ERRORS}
    for _ in range(splits):
        shuffled = rng.sample(rows, len(rows))
        fitted, held_out = fit(shuffled[:labelled]), [each for row in shuffled[labelled:] for each in row]
        probabilities = np.array([probability_of(each.entry, fitted.weights) for each in held_out])
        is_right = np.array([not each.errors for each in held_out])
        rankings.append(auroc(probabilities, is_right))
        gaps.append(calibration_error(probabilities, is_right))
        for max_error in MAX_ERRORS:
            with suppress(BatchError):
                is_passed = probabilities >= fitted.thresholds.choose(max_error, LEVEL)
                passed[max_error].append(
                    np.array([is_passed.mean(), (~is_right & is_passed).sum() / max(is_passed.sum(), 1)])
                )
    return [
        {
            "--max-error": max_error,
            "splits with a threshold": len(each) / splits,
            "unreviewed there": fmean(share for share, _ in each) if each else None,
            "wrong among them": fmean(rate for _, rate in each) if each else None,
            "splits over the promise": sum(rate > max_error for _, rate in each) / splits,
            "AUROC": fmean(rankings),
            "calibration error": fmean(gaps),
        }
        for max_error, each in passed.items()
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="the INPUT of `gramserve eval`")
    parser.add_argument("output", type=Path, help="its --output")
    parser.add_argument("--expected")
    parser.add_argument("--loose", nargs="*", default=[])
    parser.add_argument(
        "--labelled", type=int, default=100, help="rows to calibrate on; default: %(default)s"
    )
    parser.add_argument("--splits", type=int, default=200, help="default: %(default)s")
    options = parser.parse_args(arguments)
    print_rows(measure(judged_rows(options), options.labelled, options.splits), digits=3)


if __name__ == "__main__":
    main()
