"""Judges compilers on a suite of schemas with valid and invalid instances, and times them.

A schema passes when it is not refused, every valid instance is accepted, and every invalid one rejected.
"""

import argparse
from collections import Counter
from typing import Any

from benchmarks.conformance.contenders import CONTENDERS, Timing, Verdicts, timing, verdicts
from benchmarks.report import Row, print_rows
from benchmarks.suite import Group, add_suite_arguments, milliseconds, read_suite, run_each, was_killed
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_tokenizer
from grammar_cache.tokens.vocabulary import Vocabulary

OUTCOMES = ("pass", "refused", "rejects valid", "accepts invalid", "crash or hang")
TIMED_TOKENS = 200


def outcome(group: Group, result: Any) -> str:
    if not isinstance(result, Verdicts):
        return "crash or hang" if was_killed(result) else "refused"
    mistakes = {got for got, (_, valid) in zip(result.accepted, group.instances, strict=True) if got != valid}
    return "accepts invalid" if True in mistakes else "rejects valid" if mistakes else "pass"


def judged(name: str, groups: list[Group], options: argparse.Namespace, vocabulary: Vocabulary) -> Row:
    results = run_each(verdicts, [(name, options.model, group) for group in groups], vocabulary, name)
    counts = Counter(map(outcome, groups, results))
    return {
        **{ending: counts[ending] for ending in OUTCOMES},
        "pass %": 100 * counts["pass"] / len(groups),
        "use checks": sum(isinstance(result, Verdicts) and result.uses_checks for result in results),
    }


def timed(name: str, groups: list[Group], options: argparse.Namespace, vocabulary: Vocabulary) -> Row:
    tokenizer = read_tokenizer(options.model)
    jobs = []
    for group in groups:
        text = next((text for text, valid in group.instances if valid), "")
        token_ids = tokenizer.encode(text, add_special_tokens=False, truncation=True, max_length=TIMED_TOKENS)
        jobs.append((name, options.model, group.schema, token_ids))
    results = run_each(timing, jobs, vocabulary, f"{name}, timed", workers=1)
    timings = [result for result in results if isinstance(result, Timing)]
    return {
        **milliseconds("compile", [each.compile for each in timings]),
        **milliseconds("mask", [seconds for each in timings for seconds in each.masks]),
        "killed while timed": sum(map(was_killed, results)),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_suite_arguments(parser)
    parser.add_argument("--compilers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--time", action="store_true", help="also time compiles and masks")
    options = parser.parse_args(arguments)
    groups, vocabulary = read_suite(options), load_vocabulary(options.model, CALL_MARKERS)
    rows = []
    for name in options.compilers:
        row: Row = {"compiler": name, "schemas": len(groups), **judged(name, groups, options, vocabulary)}
        rows.append(row | timed(name, groups, options, vocabulary) if options.time else row)
    print_rows(rows)


if __name__ == "__main__":
    main()
