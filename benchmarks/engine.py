"""Runs workloads on the bare engine at temperature 0: no Ray, no HTTP, no compiling on the clock."""

import argparse
import json
import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any, get_args

from tqdm import tqdm

from benchmarks.bare import Answer, BareEngine, Job, bare_engine
from benchmarks.report import Reply, Row, ending_of, print_rows, summarise
from benchmarks.workload import Case, add_workload_arguments, read_workload
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.compiled import CompiledConstraint
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_tokenizer
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.model.checkpoints.files import model_folder
from replicas.request import GenerationRequest, OnRepetition, Sampling
from replicas.settings import EngineSettings, Optimisation, Quantization

MAX_MODEL_LEN = 4096


@cache
def compiled_for(schema: str, max_tokens: int, vocabulary: Vocabulary) -> CompiledConstraint:
    compiled = compile_constraint(Schema(schema), vocabulary)
    if compiled.verdict.min_budget > max_tokens:
        raise ConstraintError("No valid answer fits in max_tokens.")
    return compiled


def prepare(case: Case, max_tokens: int, tokenizer: Any, vocabulary: Vocabulary, **fields: Any) -> Job:
    prompt = tokenizer.apply_chat_template(case.messages, add_generation_prompt=True)["input_ids"]
    request = GenerationRequest(
        prompt, max_tokens, sampling=Sampling(temperature=0), starts_text=True, **fields
    )
    return Job(request, compiled_for(json.dumps(case.schema), max_tokens, vocabulary))


def reply_of(case: Case, answer: Answer) -> Reply:
    finish = answer.finish
    ending = ending_of(finish.reason, finish.constraint_status)
    return Reply(case, ending, answer.seconds, answer.text, finish.completion_tokens)


def measure(
    engine: BareEngine, name: str, jobs: list[tuple[Case, Job]], refused: list[Reply], concurrency: int
) -> Row:
    started, before = time.perf_counter(), engine.totals()
    answers = engine.run([job for _, job in jobs], concurrency, name)
    seconds = time.perf_counter() - started
    spent: Any = Counter(engine.totals())
    spent.subtract(before)
    replies = [reply_of(case, answer) for (case, _), answer in zip(jobs, answers, strict=True)]
    return summarise(f"{name}, engine", replies + refused, seconds) | {
        "prefilled": spent["prompt_tokens"] - spent["cached_prompt_tokens"],
        "drafted": spent["drafted_tokens"],
        "accepted": spent["accepted_draft_tokens"],
        "spent": spent["generated_tokens"] + spent["rewound_tokens"],
        "engine cores": spent["engine"] / seconds,
        "worker cores": spent["workers"] / seconds,
    }


def compare(
    engine: BareEngine, without: dict[str, BareEngine], name: str, jobs: list[Job], concurrency: int
) -> Row:
    """Each engine's time as a multiple of `engine`'s. They take turns, since a machine's speed drifts."""
    seconds = dict.fromkeys([engine, *without.values()], 0.0)
    rng = random.Random(0)
    for start in tqdm(range(0, len(jobs), concurrency), desc=name):
        for each in rng.sample(list(seconds), len(seconds)):
            started = time.perf_counter()
            each.run(jobs[start : start + concurrency])
            seconds[each] += time.perf_counter() - started
    ratios = {f"without {name}": seconds[each] / seconds[engine] for name, each in without.items()}
    return {"run": name, "seconds": seconds[engine], **ratios}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_arguments(parser)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--quantization", choices=get_args(Quantization), default="auto")
    parser.add_argument("--on-repetition", choices=get_args(OnRepetition), default="close")
    parser.add_argument(
        "--without",
        nargs="*",
        choices=get_args(Optimisation),
        default=[],
        help="time the engine against one that lacks each of these optimisations",
    )
    parser.add_argument("-n", type=int, default=1, help="choices for each request, with --without")
    options = parser.parse_args(arguments)
    if options.n > 1 and not options.without:
        parser.error("-n needs --without, since the other table judges one answer for each request")

    folder = model_folder(options.model, weights=True)
    vocabulary = load_vocabulary(folder, CALL_MARKERS)
    tokenizer = read_tokenizer(folder)
    sequences = options.concurrency * options.n
    settings = EngineSettings(
        folder, MAX_MODEL_LEN, max_batch_size=sequences, quantization=options.quantization
    )
    started, rows = time.perf_counter(), []
    with bare_engine(settings) as engine, ExitStack() as others:
        print(
            f"Loaded in {time.perf_counter() - started:.1f} s: {engine.resident_bytes() >> 20} MiB resident"
        )
        without = {
            name: others.enter_context(
                bare_engine(replace(settings, optimisations=settings.optimisations - {name}))
            )
            for name in options.without
        }
        for path in options.workloads:
            jobs, refused, fields = [], [], {"on_repetition": options.on_repetition, "n": options.n}
            for case in tqdm(read_workload(path, options.limit), desc=f"{path.stem}, compiling"):
                try:
                    jobs.append((case, prepare(case, options.max_tokens, tokenizer, vocabulary, **fields)))
                except ConstraintError:
                    refused.append(Reply(case, "refused", seconds=0))
            if without:
                rows.append(
                    compare(engine, without, path.stem, [job for _, job in jobs], options.concurrency)
                )
            else:
                rows.append(measure(engine, path.stem, jobs, refused, options.concurrency))
        print_rows(rows)
        print(f"At the end: {engine.resident_bytes() >> 20} MiB resident")


if __name__ == "__main__":
    main()
