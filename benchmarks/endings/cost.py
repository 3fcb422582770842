"""Times the guide on one long answer: without the ending rule, far from the limit, and near it."""

import argparse
import gc
import json
import time
from statistics import fmean

import numpy as np

from benchmarks.report import Row, print_rows
from benchmarks.suite import milliseconds
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.prediction import ranking_by
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_tokenizer

ITEM = {"name": "bowline", "use": "A loop that does not slip, for a mooring line.", "turns": 3, "safe": True}
FIELDS = {"name": {"type": "string"}, "use": {"type": "string"}, "turns": {"type": "integer"}, "safe": {}}
SCHEMA = {"type": "array", "items": {"type": "object", "properties": FIELDS, "required": list(FIELDS)}}
TIMED_STEPS = 48
REPEATS = 20
LENGTHS = (128, 4096)


def last_steps(
    constraint: LoadedConstraint, wanted: list[int], length: int, budget: int | None
) -> list[float]:
    """The seconds of each of the steps that lead up to `length` tokens."""
    guide, seconds = Guide(constraint, budget), []
    scores = np.random.default_rng(length).gumbel(size=len(constraint.vocabulary.tokens))
    while len(guide.state) < length and not guide.state.must_end:
        started = time.perf_counter()
        guide.advance(wanted[len(guide.state)], ranking_by(scores))
        seconds.append(time.perf_counter() - started)
    return seconds[-TIMED_STEPS:]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    model = parser.parse_args(arguments).model
    vocabulary = load_vocabulary(model, CALL_MARKERS)
    constraint = LoadedConstraint.unpack(
        compile_constraint(Schema(json.dumps(SCHEMA)), vocabulary), vocabulary
    )
    wanted = read_tokenizer(model).encode(json.dumps([ITEM] * 150), add_special_tokens=False)
    gc.freeze()  # as a replica does
    rows: list[Row] = []
    for length in LENGTHS:
        for name, spare in (("no rule", None), ("far", 10**6), ("near", 0)):
            ends = range(length, length + REPEATS)
            runs = [
                last_steps(constraint, wanted, end, None if spare is None else end + spare) for end in ends
            ]
            seconds = [step for run in runs for step in run]
            rows.append({"tokens so far": length, "limit": name, "mean us": 1e6 * fmean(seconds)})
            rows[-1] |= milliseconds("step", seconds)
    print_rows(rows)
    gc.unfreeze()


if __name__ == "__main__":
    main()
