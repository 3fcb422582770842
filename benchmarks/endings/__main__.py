"""Writes answers to a suite's schemas at `min_budget`, +8 and +64, and judges them from outside.

Each budget gets a random sampler, and one that always prefers to go on.
"""

import argparse
from collections import Counter

from tqdm import tqdm

from benchmarks.endings.walks import Answers, answers
from benchmarks.judge import is_valid
from benchmarks.report import print_rows
from benchmarks.suite import add_suite_arguments, milliseconds, read_suite, run_each, was_killed
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_suite_arguments(parser)
    options = parser.parse_args(arguments)
    groups = read_suite(options)
    results = run_each(
        answers, [(group,) for group in groups], load_vocabulary(options.model, CALL_MARKERS), "answering"
    )

    counts = Counter(
        dict.fromkeys(("accepted", "refused", "crash or hang", "answers", "invalid", "over budget"), 0)
    )
    seconds = []
    for group, result in zip(tqdm(groups, desc="judging", mininterval=1), results, strict=True):
        if not isinstance(result, Answers):
            counts["crash or hang" if was_killed(result) else "refused"] += 1
            tqdm.write(f"{group.id}: {result}")
            continue
        counts["accepted"] += 1
        seconds += result.seconds
        for budget, answer in result.walks:
            counts["answers"] += 1
            counts["over budget"] += len(answer.token_ids) > budget
            if not is_valid(answer.text, group.schema):
                counts["invalid"] += 1
                tqdm.write(f"{group.id}: invalid: {answer.text}")
    print_rows([{"schemas": len(groups), **counts, **milliseconds("step", seconds)}])


if __name__ == "__main__":
    main()
