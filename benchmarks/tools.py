"""Times the compile of many tools at once, and the masks along a call of each. A suite gives the schemas."""

import argparse
import json
import time

import numpy as np
import xgrammar

from benchmarks.report import print_rows
from benchmarks.suite import add_suite_arguments, milliseconds, read_suite
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import FreeText, Schema, Tool, ToolCalls
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.outcome import Accept, End
from grammar_cache.guiding.prediction import ranking_by
from grammar_cache.model_families import CALL_FORMATS, CALL_MARKERS
from grammar_cache.pool.compiler_calls import warm_up
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_tokenizer

FORMAT = CALL_FORMATS["hermes"]


def mask_times(constraint: LoadedConstraint, token_ids: list[int]) -> list[float]:
    """Each token's mask and acceptance, for as long as the tokens are accepted."""
    size = len(constraint.vocabulary.tokens)
    guide, bitmask, times = Guide(constraint), xgrammar.allocate_token_bitmask(1, size), []
    indifferent = ranking_by(np.zeros(size))
    for token_id in token_ids:
        started = time.perf_counter()
        guide.fill_mask(bitmask, 0)
        if guide.advance(token_id, indifferent) not in (Accept(token_id), End(token_id)):
            break
        times.append(time.perf_counter() - started)
    return times


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_suite_arguments(parser)
    parser.add_argument("--tools", type=int, default=128, help="default: %(default)s")
    parser.add_argument("--prefix", default="", help="take only the rows whose id starts so")
    options = parser.parse_args(arguments)
    vocabulary = load_vocabulary(options.model, CALL_MARKERS)
    tokenizer = read_tokenizer(options.model)

    tools, calls = [], []
    for group in read_suite(options):
        text = next((text for text, valid in group.instances if valid and text.startswith("{")), None)
        if text and group.id.startswith(options.prefix) and len(tools) < options.tools:
            tools.append(Tool(group.id, Schema(json.dumps(group.schema), objects_only=True)))
            calls.append(FORMAT.openings[0] + group.id + FORMAT.before_arguments + text + FORMAT.closing)

    constraint = ToolCalls(tuple(tools), FORMAT, is_parallel=True, otherwise=FreeText())
    warm_up(vocabulary)
    started = time.perf_counter()
    compiled = compile_constraint(constraint, vocabulary)
    seconds = time.perf_counter() - started
    loaded = LoadedConstraint.unpack(compiled, vocabulary)
    masks = [
        t for call in calls for t in mask_times(loaded, tokenizer.encode(call, add_special_tokens=False))
    ]
    print_rows(
        [{"tools": len(tools), "compile s": seconds, "masks": len(masks), **milliseconds("mask", masks)}]
    )


if __name__ == "__main__":
    main()
