"""Times compiling and following schemas with thousands of properties, values or branches."""

import argparse
import json
import time
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

from benchmarks.report import Row, print_rows
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.vocabulary import Vocabulary

WALK_TOKENS = 200


def _properties(names: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": "integer"} for name in names}}


def _union(names: list[str]) -> dict[str, Any]:
    branches = [
        {"type": "object", "properties": {"kind": {"const": n}, n: {"type": "integer"}}} for n in names
    ]
    return {"oneOf": branches, "discriminator": {"propertyName": "kind"}}


SCHEMAS: dict[str, tuple[Callable[[list[str]], dict[str, Any]], tuple[int, ...]]] = {
    "optional properties": (_properties, (300, 1000, 5000)),
    "enum values": (lambda names: {"enum": names}, (5000, 50_000)),
    "branches": (_union, (1000,)),
}


def measure(item: dict[str, Any], vocabulary: Vocabulary) -> Row:
    """The CPU time of the compile, and of each token of a random answer that is a list of `item`."""
    started = time.process_time()
    compiled = compile_constraint(Schema(json.dumps({"type": "array", "items": item})), vocabulary)
    seconds = time.process_time() - started
    bias = np.array([6.0 * (b"," in token) - 100 * (b"]" in token) for token in vocabulary.tokens])
    scores, times = at_random(vocabulary, seed=0, bias=bias), []

    def timed_scores(token_ids: list[int]) -> np.ndarray:
        times.append(time.process_time())
        return scores(token_ids)

    walk(Guide(LoadedConstraint.unpack(compiled, vocabulary)), vocabulary, timed_scores, WALK_TOKENS)
    steps = 1000 * np.diff(times)
    return {"compile s": seconds, "token mean ms": float(steps.mean()), "token max ms": float(steps.max())}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    vocabulary = load_vocabulary(parser.parse_args(arguments).model, ())
    words, random = [token.decode() for token in vocabulary.tokens if token.isalpha()], Random(0)
    names = list({"_".join(random.sample(words, 2)): None for _ in range(60_000)})
    print_rows(
        [
            {"schema": f"{size:,} {name}", **measure(make(names[:size]), vocabulary)}
            for name, (make, sizes) in SCHEMAS.items()
            for size in sizes
        ]
    )


if __name__ == "__main__":
    main()
