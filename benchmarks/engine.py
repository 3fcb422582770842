"""Steps the bare engine through workloads at temperature 0: no Ray, no HTTP, no compiling on the clock."""

import argparse
import gc
import json
import resource
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, get_args
from unittest.mock import patch

import psutil
from tqdm import tqdm
from transformers import AutoTokenizer

from benchmarks.report import Ending, Reply, ending_of, print_rows, summarise
from benchmarks.workload import Case, add_workload_arguments, read_workload
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.state import AnswerState
from grammar_cache.tokens.vocabulary import Vocabulary, load_vocabulary
from replicas.dialect.families import CALL_MARKERS
from replicas.engine.core import EngineCore
from replicas.engine.garbage import settle_collector
from replicas.engine.generation import Generation
from replicas.engine.job import Job
from replicas.events import Content
from replicas.masking.client import MaskClient
from replicas.model.checkpoints.files import model_folder
from replicas.model.runner import ModelRunner
from replicas.request import GenerationRequest, OnRepetition, Sampling
from replicas.sampling.masks import TokenMasks
from replicas.settings import DType, EngineSettings, Optimisation, Quantization

ALIASES = {"forced_tokens": "jump_forward", "copy_drafts": "prompt_lookup"}
"""Other names that `--without` takes."""
PARTS = [
    ("model %", ModelRunner, "run"),
    ("masks and guides %", MaskClient, "order"),
    ("masks and guides %", MaskClient, "receive"),
    ("masks and guides %", Generation, "fill_masks"),
    ("masks and guides %", TokenMasks, "apply"),
    ("masks and guides %", Guide, "advance"),
    ("masks and guides %", AnswerState, "confirm"),
    ("drafts %", Generation, "propose"),
]


@dataclass
class _Flight:
    case: Case
    started: float = field(default_factory=time.perf_counter)
    text: str = ""

    def reply(self, ending: Ending, tokens: int = 0) -> Reply:
        return Reply(self.case, ending, time.perf_counter() - self.started, self.text, tokens)


@cache  # as in a replica, requests with one schema share what is learnt about it
def load(schema: str, max_tokens: int, vocabulary: Vocabulary) -> LoadedConstraint:
    compiled = compile_constraint(Schema(schema), vocabulary)
    if compiled.verdict.min_budget > max_tokens:
        raise ConstraintError("No valid answer fits in max_tokens.")
    return LoadedConstraint.unpack(compiled, vocabulary)


def prepare(case: Case, max_tokens: int, tokenizer: Any, vocabulary: Vocabulary, **fields: Any) -> Job:
    prompt = tokenizer.apply_chat_template(case.messages, add_generation_prompt=True)["input_ids"]
    request = GenerationRequest(
        prompt, max_tokens, sampling=Sampling(temperature=0), starts_text=True, **fields
    )
    return Job(request, load(json.dumps(case.schema), max_tokens, vocabulary))


def run(core: EngineCore, jobs: dict[Job, Case], concurrency: int, name: str) -> list[Reply]:
    waiting = deque(jobs)
    flights: dict[Job, _Flight] = {}
    replies: list[Reply] = []
    with tqdm(total=len(jobs), desc=name) as bar:
        while waiting or flights:
            while waiting and len(flights) < concurrency:
                job = waiting.popleft()
                flights[job] = _Flight(jobs[job])
                core.add(job)
            progress = core.step()
            for job, events in progress.events.items():
                for event in events:
                    if isinstance(event, Content):
                        flights[job].text += event.text
                    else:
                        ending = ending_of(event.reason, event.constraint_status)
                        replies.append(flights.pop(job).reply(ending, event.completion_tokens))
            for job, error in progress.failures.items():
                bar.write(f"{jobs[job].id}: {error!r}", file=sys.stderr)
                replies.append(flights.pop(job).reply("5xx"))
            bar.update(len(replies) - bar.n)
    return replies


@contextmanager
def timing_parts() -> Iterator[dict[str, list[float]]]:
    """The seconds of each call in each part of a step. The timers add about a microsecond a call."""
    seconds: dict[str, list[float]] = defaultdict(list)

    def timed(part: str, method: Any) -> Any:
        def call(*arguments: Any) -> Any:
            started = time.perf_counter()
            try:
                return method(*arguments)
            finally:
                seconds[part].append(time.perf_counter() - started)

        return call

    with ExitStack() as patches:
        for part, owner, name in PARTS:
            patches.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        yield seconds


def tokens_so_far(core: EngineCore) -> Counter[str]:
    """Those of prompts that were computed, and those written, whether kept or taken back."""
    totals = Counter({name: int(value) for name, value in core.stats().items()})
    return Counter(
        prefilled=totals["prompt_tokens"] - totals["cached_prompt_tokens"],
        drafted=totals["drafted_tokens"],
        accepted=totals["accepted_draft_tokens"],
        spent=totals["generated_tokens"] + totals["rewound_tokens"],
    )


def memory() -> str:
    # getrusage counts bytes on macOS and kibibytes elsewhere.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{psutil.Process().memory_info().rss >> 20} MiB resident, {peak >> 20} MiB at the peak"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_arguments(parser)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--dtype", choices=get_args(DType), default="auto")
    parser.add_argument("--quantization", choices=get_args(Quantization), default="auto")
    parser.add_argument("--on-repetition", choices=get_args(OnRepetition), default="close")
    parser.add_argument("--max-model-len", type=int, default=4096, help="default: %(default)s")
    parser.add_argument("--kv-cache-bytes", type=int, help="default: the engine's")
    parser.add_argument(
        "--without",
        nargs="*",
        type=lambda name: ALIASES.get(name, name),
        choices=get_args(Optimisation),
        default=[],
        help="optimisations to switch off",
    )
    options = parser.parse_args(arguments)

    started = time.perf_counter()
    folder = model_folder(options.model, weights=True)
    vocabulary = load_vocabulary(folder, CALL_MARKERS)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    settings = EngineSettings(
        folder,
        options.max_model_len,
        options.dtype,
        options.kv_cache_bytes,
        options.concurrency,
        frozenset(get_args(Optimisation)) - set(options.without),
        quantization=options.quantization,
    )
    core = EngineCore(settings, vocabulary)
    settle_collector()
    print(f"Loaded in {time.perf_counter() - started:.1f} s: {memory()}")

    rows = []
    for path in options.workloads:
        jobs, replies = {}, []
        for case in tqdm(read_workload(path, options.limit), desc=f"{path.stem}, compiling"):
            try:
                job = prepare(
                    case, options.max_tokens, tokenizer, vocabulary, on_repetition=options.on_repetition
                )
                jobs[job] = case
            except ConstraintError:
                replies.append(Reply(case, "refused", seconds=0))
        started, before = time.perf_counter(), tokens_so_far(core)
        with timing_parts() as parts:
            replies += run(core, jobs, options.concurrency, path.stem)
        seconds = time.perf_counter() - started
        shares = {part: 100 * sum(parts[part]) / seconds for part, _, _ in PARTS}
        tokens = {name: count - before[name] for name, count in tokens_so_far(core).items()}
        work = {"steps": len(parts["model %"]), **tokens}
        rows.append(summarise(f"{path.stem}, engine", replies, seconds) | work | shares)
    print_rows(rows)
    print(f"At the end: {memory()}")
    gc.unfreeze()


if __name__ == "__main__":
    main()
