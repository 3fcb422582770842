"""What each process of the server spends on an output token, with a stand-in for the GPU.

Clients extract orders, under one schema and with the default drafts. No two prompts or answers are
alike. The stand-in plays each right answer, and takes a fixed time for a step.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.bare import cpu_seconds
from benchmarks.generated import extraction
from benchmarks.gpu import write_model_folder
from benchmarks.host.device import COUNTERS, counters_in
from benchmarks.host.scripts import PROMPT_TOKENS, prompt_for, write_scripts
from benchmarks.host.servers import MAX_TOKENS, Server, bare_server, whole_server
from benchmarks.report import Row, print_rows
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_tokenizer

Request = tuple[list[int], str]
"""A prompt, and the answer that it must get."""


def prepare(folder: str, tokenizer_id: str, count: int) -> list[Request]:
    write_model_folder(folder, "one-layer", tokenizer_id, PROMPT_TOKENS + MAX_TOKENS)
    tokenizer, cases = read_tokenizer(folder), list(map(extraction, range(count)))
    answers = [json.dumps(case.expected) for case in cases]
    write_scripts(folder, answers, tokenizer, list(load_vocabulary(folder, CALL_MARKERS).tokens))
    prompts = [
        prompt_for(number, case.messages[0]["content"], tokenizer) for number, case in enumerate(cases)
    ]
    return list(zip(prompts, answers, strict=True))


async def measure(
    server: Server, counters: np.ndarray, requests: Iterator[Request], sequences: int, rounds: int
) -> Row:
    """Measures the steady state: after a warm-up round, and while every client is still sending."""
    tokens: list[int] = []
    marks: list[tuple[float, dict[str, float], np.ndarray]] = []

    async def client() -> None:
        while len(marks) < 2:
            prompt, script = next(requests)
            text, count = await server.ask(prompt)
            if text != script:
                raise SystemExit(f"The script was {script}, and the answer {text}")
            tokens.append(count)
            if len(tokens) in (sequences, (1 + rounds) * sequences):
                marks.append((time.perf_counter(), cpu_seconds(server.processes()), counters.copy()))

    await asyncio.gather(*(client() for _ in range(sequences)))
    (began, cpu_before, before), (ended, cpu_after, after) = marks
    written = sum(tokens[sequences : (1 + rounds) * sequences])
    counted = {name: (after[name] - before[name]).item() for name in COUNTERS.names or ()}
    return {
        "clients": sequences,
        **{f"{name} µs": 1e6 * (cpu_after[name] - cpu_before[name]) / written for name in cpu_after},
        "steps in a graph %": 100 * counted["in_graphs"] / counted["steps"],
        "sequences a step": counted["sequences"] / counted["steps"],
        "tokens a step": written / counted["steps"],
        "tokens/s": written / (ended - began),
    }


async def measure_all(folder: str, options: argparse.Namespace) -> list[Row]:
    requests = iter(prepare(folder, options.tokenizer, (options.rounds + 2) * sum(options.sequences)))
    (counters := counters_in(folder, "w+"))["step_s"] = options.step_ms / 1000
    start = bare_server if options.bare else whole_server
    async with start(folder, extraction(0).schema) as server:
        return [await measure(server, counters, requests, each, options.rounds) for each in options.sequences]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="ibm-granite/granite-4.0-350m", help="default: %(default)s")
    parser.add_argument("--sequences", type=int, nargs="+", default=[256], help="default: 256")
    parser.add_argument("--rounds", type=int, default=4, help="answers timed for each client (default: 4)")
    parser.add_argument("--bare", action="store_true", help="leave out Ray and HTTP")
    parser.add_argument("--step-ms", type=float, default=50, help="default: %(default)s")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        print_rows(asyncio.run(measure_all(folder, options)), digits=1)


if __name__ == "__main__":
    main()
