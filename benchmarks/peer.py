"""Measures gramserve beside other OpenAI-style servers, in valid answers a second, and draws the chart.

No request meets its own cached prompt: generated requests never repeat, and for those from files each server
starts afresh for each run and number of clients.
In each cell we are held to the fastest peer that is about as often right.
"""

import argparse
import asyncio
import json
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from math import ceil, inf
from pathlib import Path
from statistics import fmean, geometric_mean, median
from tempfile import NamedTemporaryFile
from typing import Any

import httpx
import psutil
import yaml
from matplotlib.figure import Figure

from benchmarks.generated import GENERATED
from benchmarks.load import ask_all
from benchmarks.report import Row, print_rows, summarise
from benchmarks.usage import usage_of
from benchmarks.workload import Case, read_workload
from grammar_cache.tokens.pretrained import read_tokenizer
from replicas.model.checkpoints.files import model_folder

OURS = "gramserve"
FIELDS_MARGIN = 0.03
OUR_URL = "http://127.0.0.1:8000"
START_TIMEOUT_S = 600
FROM_FILES = {1: 16, 16: 32}
WHEN_GENERATED = {1: 8, 32: 96, 256: 512}
"""How many requests of each workload are sent, by the number of clients."""
SCALES = {"classification": 4, "long-prompts": 0.5}
"""Scales the request count of a workload whose requests are very quick or very slow."""
WARM_UP_REQUESTS = 4

Cell = tuple[int, str]
"""A number of clients, and a workload."""
Runs = dict[str, dict[Cell, list[Any]]]
"""Each run's row, by server."""


@contextmanager
def running(command: str, url: str) -> Iterator[psutil.Process]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(shlex.split(command), stdout=quiet, stderr=quiet) as server:
        try:
            started = time.monotonic()
            while not _is_healthy(url):
                if server.poll() is not None or time.monotonic() - started > START_TIMEOUT_S:
                    raise SystemExit(f"`{command}` did not become healthy.")
                time.sleep(0.5)
            print(f"`{command}` was healthy after {time.monotonic() - started:.0f} s")
            yield psutil.Process(server.pid)
        finally:
            server.terminate()


def _is_healthy(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", verify=False).is_success  # or each poll reads all certificates
    return False


def sittings(options: argparse.Namespace) -> list[dict[Cell, list[Case]]]:
    """What a server is sent after each of its starts. A cell of no clients warms it up."""
    are_generated = all(name in GENERATED for name in options.workloads)
    sizes = options.requests or (WHEN_GENERATED if are_generated else FROM_FILES)
    tokenizer, seeds = read_tokenizer(model_folder(options.model)), count()

    def cases(name: str, requests: int) -> list[Case]:
        if name in GENERATED:
            return [
                GENERATED[name](seed, tokenizer)
                for seed in islice(seeds, ceil(requests * SCALES.get(name, 1)))
            ]
        return read_workload(Path(name), requests)

    def cells(sizes: dict[Any, int]) -> dict[Cell, list[Case]]:
        names = options.workloads
        return {
            (int(clients), Path(name).stem): cases(name, sizes[clients])
            for clients in sizes
            for name in names
        }

    if are_generated:
        return [cells({0: WARM_UP_REQUESTS} | sizes)]
    return [cells({clients: requests}) for clients, requests in sizes.items()]


def fair_peers(fields_right: dict[str, float]) -> list[str]:
    """Where we are more often right than all of them, the best of them sets the mark."""
    peers = {name: share for name, share in fields_right.items() if name != OURS}
    mark = min(fields_right[OURS], max(peers.values()))
    return [name for name, share in peers.items() if share >= mark - FIELDS_MARGIN]


def draw(cells: list[Any], peer_name: str, path: Path) -> None:
    figure = Figure(figsize=(max(7, 1.1 * len(cells)), 3), layout="constrained")
    axes = figure.subplots()
    for offset, key, name, colour in ((-0.2, OURS, OURS, "#1f6feb"), (0.2, "peer", peer_name, "#9aa4b2")):
        places = [index + offset for index in range(len(cells))]
        bars = axes.bar(places, [cell[key] for cell in cells], width=0.4, label=name, color=colour)
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(len(cells)), [f"{cell['workload']}\n{cell['clients']} at a time" for cell in cells])
    axes.set_ylabel("valid answers a second")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=list(GENERATED), help="files, or some of the default: %(default)s"
    )
    parser.add_argument(
        "--peer", default=[], action="append", help="the command that starts a peer; one for each setting"
    )
    parser.add_argument("--peer-url", default="http://127.0.0.1:8080", help="default: %(default)s")
    parser.add_argument("--peer-name", default="llama.cpp", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="the median is reported (default: 3)")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--quantization", default="auto", help="ours (default: %(default)s)")
    parser.add_argument(
        "--requests",
        type=json.loads,
        help=f"how many of each workload, by the number of clients (default: '{json.dumps(WHEN_GENERATED)}', "
        f"or '{json.dumps(FROM_FILES)}' with files)",
    )
    parser.add_argument("--max-tokens", type=int, default=256, help="default: %(default)s")
    parser.add_argument(
        "--extra-body", type=json.loads, default={}, help="a JSON object of more request fields"
    )
    options = parser.parse_args(arguments)
    with NamedTemporaryFile("w", suffix=".yaml") as config:
        yaml.safe_dump(shipped_config_for(options.model, quantization=options.quantization), config)
        config.flush()
        report(measure_all(f"gramserve run {config.name}", options), options)


def shipped_config_for(model: str, **settings: Any) -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load((Path(__file__).parents[1] / "cluster.yaml").read_bytes())
    config["applications"][0]["args"]["models"] = [{"id": model, **settings}]
    return config


def measure_all(our_command: str, options: argparse.Namespace) -> Runs:
    servers = {OURS: (our_command, OUR_URL)}
    servers |= {command: (command, options.peer_url) for command in options.peer}
    runs: Runs = defaultdict(lambda: defaultdict(list))
    fields = {"max_tokens": options.max_tokens, "schema_in_prompt": False, "on_max_tokens": "close"}
    fields |= options.extra_body
    for sitting in sittings(options) * options.runs:
        for server, (command, url) in servers.items():
            rows = []
            with running(command, url) as process:
                for (clients, workload), cases in sitting.items():
                    row = measure(process, url, (clients, workload), cases, fields)
                    if clients:
                        rows.append(row)
                        runs[server][clients, workload].append(row)
            print_rows(rows)
    return runs


def measure(server: psutil.Process, url: str, cell: Cell, cases: list[Case], fields: dict[str, Any]) -> Row:
    clients, workload = cell
    name = f"{workload}, {clients or 'warm-up'}"
    with usage_of(server) as usage:
        replies = asyncio.run(ask_all(f"{url}/v1", name, cases, clients or len(cases), fields))
    return summarise(name, *replies) | usage


def report(runs: Runs, options: argparse.Namespace) -> None:
    speeds, fields_right = {}, {}
    for name, by_cell in runs.items():
        speeds[name] = {cell: median(row["valid/s"] for row in rows) for cell, rows in by_cell.items()}
        scores = [row["fields right"] for rows in by_cell.values() for row in rows]
        fields_right[name] = fmean([score for score in scores if score is not None] or [0])
    print_rows(
        [
            {"server": name, "fields right": fields_right[name]}
            | {f"{workload} {clients}": speed for (clients, workload), speed in speeds[name].items()}
            for name in runs
        ]
    )
    if len(runs) == 1:
        return
    cells: list[Any] = []
    for (clients, workload), ours in speeds[OURS].items():
        best = max(speeds[name][clients, workload] for name in fair_peers(fields_right))
        ratio = ours / best if best else inf
        cells.append({"workload": workload, "clients": clients, OURS: ours, "peer": best, "ratio": ratio})
    print_rows(cells)
    ratios = [cell["ratio"] for cell in cells]
    print(f"Geometric mean of the ratios: {geometric_mean(ratios) if all(ratios) else 0:.2f}")
    print(f"The lowest ratio: {min(ratios):.2f}")
    if options.chart:
        draw(cells, options.peer_name, options.chart)


if __name__ == "__main__":
    main()
