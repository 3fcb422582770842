"""Measures gramserve beside other OpenAI-style servers, in valid answers a second, and draws the chart.

Each server starts afresh for each run and number of clients, so no request meets its own cached prompt.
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
from math import inf
from pathlib import Path
from statistics import fmean, geometric_mean, median
from tempfile import NamedTemporaryFile
from typing import Any

import httpx
import yaml
from matplotlib.figure import Figure

from benchmarks.load import measure_server
from benchmarks.report import Row, print_rows

OURS = "gramserve"
FIELDS_MARGIN = 0.03
START_TIMEOUT_S = 300

Runs = dict[str, dict[tuple[int, str], list[Any]]]
"""Each run's row, by server, and by the number of clients and the workload."""


@contextmanager
def running(command: str, url: str) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(shlex.split(command), stdout=quiet, stderr=quiet) as server:
        try:
            started = time.monotonic()
            while not _is_healthy(url):
                if server.poll() is not None or time.monotonic() - started > START_TIMEOUT_S:
                    raise SystemExit(f"`{command}` did not become healthy.")
                time.sleep(0.5)
            print(f"`{command}` was healthy after {time.monotonic() - started:.0f} s")
            yield
        finally:
            server.terminate()


def _is_healthy(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", verify=False).is_success  # or each poll reads all certificates
    return False


def measure(url: str, clients: int, requests: int, options: argparse.Namespace) -> list[Row]:
    load = argparse.Namespace(
        url=f"{url}/v1",
        workloads=options.workloads,
        concurrency=clients,
        limit=requests,
        max_tokens=options.max_tokens,
        extra_body={"schema_in_prompt": False} | options.extra_body,
        model=None,
        repair=False,
    )
    return asyncio.run(measure_server(load))


def fair_peers(fields_right: dict[str, float]) -> list[str]:
    """Where we are more often right than all of them, the best of them sets the mark."""
    peers = {name: share for name, share in fields_right.items() if name != OURS}
    mark = min(fields_right[OURS], max(peers.values()))
    return [name for name, share in peers.items() if share >= mark - FIELDS_MARGIN]


def draw(cells: list[Any], peer_name: str, path: Path) -> None:
    figure = Figure(figsize=(7, 3), layout="constrained")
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
    parser.add_argument("workloads", type=Path, nargs="+")
    parser.add_argument(
        "--peer", required=True, action="append", help="the command that starts a peer; one for each setting"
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
        default={1: 16, 16: 32},
        help='how many of each workload, by the number of clients (default: \'{"1": 16, "16": 32}\')',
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
    servers = {OURS: (our_command, "http://127.0.0.1:8000")}
    servers |= {command: (command, options.peer_url) for command in options.peer}
    runs: Runs = defaultdict(lambda: defaultdict(list))
    for _ in range(options.runs):
        for clients, requests in options.requests.items():
            for name, (command, url) in servers.items():
                with running(command, url):
                    rows = measure(url, int(clients), requests, options)
                print_rows(rows)
                for path, row in zip(options.workloads, rows, strict=True):
                    runs[name][int(clients), path.stem].append(row)
    return runs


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
    cells: list[Any] = []
    for (clients, workload), ours in speeds[OURS].items():
        best = max(speeds[name][clients, workload] for name in fair_peers(fields_right))
        ratio = ours / best if best else inf
        cells.append({"workload": workload, "clients": clients, OURS: ours, "peer": best, "ratio": ratio})
    print_rows(cells)
    print(f"Geometric mean of the ratios: {geometric_mean(cell['ratio'] for cell in cells):.2f}")
    if options.chart:
        draw(cells, options.peer_name, options.chart)


if __name__ == "__main__":
    main()
