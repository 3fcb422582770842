"""The batch command's own memory and speed, against a stand-in server that answers at once."""

import asyncio
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow
import pyarrow.parquet
from aiohttp import web
from tabulate import tabulate

SIZES = (10_000, 100_000)
KINDS = ("jsonl", "csv", "parquet")
_CHOICE = {"message": {"content": "true"}, "constraint_status": "satisfied"}
_REPLY = {"min_budget": 1, "notes": [], "samples": [], "data": [{"id": "any"}], "choices": [_CHOICE]}
# A child's peak RSS starts at its parent's, so a small intermediate process starts the job.
_MEASURED = (
    "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
)


def write_rows(file: Path, count: int) -> None:
    texts = [random.Random(row).randbytes(250).hex() for row in range(count)]
    if file.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), file)
    elif file.suffix == ".csv":
        with file.open("w", newline="") as opened:
            csv.writer(opened).writerows([text] for text in ("text", *texts))
    else:
        file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def measure(url: str, kind: str, count: int) -> tuple[float, float]:
    """Peak resident MiB, and rows a second."""
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder, f"rows.{kind}"), count)
        Path(folder, "schema.json").write_text('{"type": "boolean"}')
        command = [os.fspath(Path(sys.executable).with_name("gramserve")), "batch", f"rows.{kind}"]
        command += ["--schema", "schema.json", "--prompt", "{text}", "-o", "out.jsonl"]
        command += ["--url", url, "--model", "any"]
        began = time.monotonic()
        peak_kib = subprocess.check_output([sys.executable, "-c", _MEASURED, *command], cwd=folder)
        seconds = time.monotonic() - began
        assert Path(folder, "out.jsonl").read_text().count('"satisfied"') == count
    return int(peak_kib) / 1024, count / seconds


async def main() -> None:
    async def answer(_: web.Request) -> web.Response:
        return web.json_response(_REPLY)

    (app := web.Application()).router.add_route("*", "/{route:.*}", answer)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"127.0.0.1:{runner.addresses[0][1]}"
    rows = [(k, n, *await asyncio.to_thread(measure, url, k, n)) for k in KINDS for n in SIZES]
    print(tabulate(rows, ["input", "rows", "peak MiB", "rows a second"], floatfmt=".0f"))


if __name__ == "__main__":
    asyncio.run(main())
