"""Measures gramserve beside another OpenAI-style server, in valid answers a second, and draws the chart.

Each server starts afresh for each run and number of clients, so no request meets its own cached prompt.
"""

import argparse
import asyncio
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import NamedTemporaryFile
from typing import Any

import httpx
import yaml
from matplotlib.figure import Figure

from benchmarks.load import measure_server
from benchmarks.report import Row, print_rows

REQUESTS_BY_CLIENTS = {1: 16, 16: 32}
START_TIMEOUT_S = 300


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
        return httpx.get(f"{url}/health").is_success
    return False


def measure(url: str, workloads: list[Path], clients: int) -> list[Row]:
    options = argparse.Namespace(
        url=f"{url}/v1",
        workloads=workloads,
        concurrency=clients,
        limit=REQUESTS_BY_CLIENTS[clients],
        max_tokens=256,
        extra_body={"schema_in_prompt": False},
        model=None,
        repair=False,
    )
    return asyncio.run(measure_server(options))


def draw(cells: list[Any], names: list[str], path: Path) -> None:
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for offset, name, colour in zip((-0.2, 0.2), names, ("#1f6feb", "#9aa4b2"), strict=True):
        places = [index + offset for index in range(len(cells))]
        bars = axes.bar(places, [cell[name] for cell in cells], width=0.4, label=name, color=colour)
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(len(cells)), [f"{cell['workload']}\n{cell['clients']} at a time" for cell in cells])
    axes.set_ylabel("valid answers a second")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path, nargs="+")
    parser.add_argument("--peer", required=True, help="the command that starts the peer")
    parser.add_argument("--peer-url", default="http://127.0.0.1:8080", help="default: %(default)s")
    parser.add_argument("--peer-name", default="llama.cpp", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="the median is reported (default: 3)")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    options = parser.parse_args(arguments)
    with NamedTemporaryFile("w", suffix=".yaml") as config:
        yaml.safe_dump(shipped_config_for(options.model), config)
        config.flush()
        compare(f"gramserve run {config.name}", options)


def shipped_config_for(model: str) -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load((Path(__file__).parents[1] / "cluster.yaml").read_bytes())
    config["applications"][0]["args"]["models"] = [{"id": model}]
    return config


def compare(our_command: str, options: argparse.Namespace) -> None:
    servers = {
        "gramserve": (our_command, "http://127.0.0.1:8000"),
        options.peer_name: (options.peer, options.peer_url),
    }

    runs: dict[tuple[int, str], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(options.runs):
        for clients in REQUESTS_BY_CLIENTS:
            for name, (command, url) in servers.items():
                with running(command, url):
                    rows = measure(url, options.workloads, clients)
                print_rows(rows)
                for path, row in zip(options.workloads, rows, strict=True):
                    runs[clients, path.stem][name].append(row)

    cells: list[Any] = []
    for (clients, workload), rows_by_server in runs.items():
        speeds = {name: median(row["valid/s"] for row in rows) for name, rows in rows_by_server.items()}
        ours, theirs = speeds.values()
        cells.append({"workload": workload, "clients": clients, **speeds, "ratio": ours / theirs})
        for name, rows in rows_by_server.items():
            if rows[0]["fields right"] is not None:
                cells[-1][f"fields right, {name}"] = median(row["fields right"] for row in rows)
    print_rows(cells)
    print(f"Geometric mean of the ratios: {geometric_mean(cell['ratio'] for cell in cells):.2f}")
    if options.chart:
        draw(cells, list(servers), options.chart)


if __name__ == "__main__":
    main()
