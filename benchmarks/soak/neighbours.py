"""Noisy neighbours: ordinary requests beside clients that each try to take the whole server."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count, takewhile
from math import inf
from statistics import fmean
from typing import Any, cast
from urllib.parse import urlsplit

from benchmarks.report import Row
from benchmarks.soak.cluster import SoakCluster
from benchmarks.soak.traffic import connect, ordinary, p95, send_all

CLIENTS = 4
STALLED_UPLOADS = 1030

Neighbour = Callable[[str, int], Awaitable[str]]
"""Takes the server's URL and a number that makes the request unique. Returns the request's outcome."""


def _request(fields: Callable[[int], dict[str, Any]]) -> Neighbour:
    async def neighbour(url: str, number: int) -> str:
        plain = {name: value for name, value in ordinary(2 * number).items() if name != "guided_json"}
        async with connect(url) as http:
            reply = await http.post("/v1/chat/completions", json=plain | fields(number))
        return "answered" if reply.status_code == 200 else reply.json()["error"]["code"]

    return neighbour


def _late_branches(branches: int) -> Neighbour:
    """A schema with slow masks: a union of look-alike branches, hidden from vetting by a long constant."""

    def record(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": list(properties)}

    def fields(number: int) -> dict[str, Any]:
        alike = [
            record(text={"type": "string", "maxLength": 100 + i}, **{f"k{i}": {"type": "integer"}})
            for i in range(branches)
        ]
        schema = record(lead={"const": f"{number}x" * 40}, body={"anyOf": alike})
        return {"guided_json": schema, "max_tokens": 400, "on_max_tokens": "close", "schema_in_prompt": False}

    return _request(fields)


async def _stall_uploads(url: str, number: int) -> str:
    address = urlsplit(url)
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n"

    async def stall() -> bytes:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        try:
            writer.write(head + b'{"model": ')
            return await reader.readline()
        finally:
            writer.close()

    statuses = await asyncio.gather(*(stall() for _ in range(STALLED_UPLOADS)))
    return ", ".join(sorted({line.decode().split()[1] if line else "closed" for line in statuses}))


NEIGHBOURS: dict[str, Neighbour] = {
    "slow masks": _late_branches(300),
    "endless masks": _late_branches(1200),
    "long prompts": _request(
        lambda number: {"messages": [{"role": "user", "content": f"{number} " + "tide in, " * 2650}]}
    ),
    "32 long choices": _request(lambda _: {"n": 32, "min_tokens": 4000, "max_tokens": 4000}),
    "stalled uploads": _stall_uploads,
}
PAUSE_S = 5
MAX_RUN_S = 90


async def neighbours(cluster: SoakCluster, requests: int) -> list[Row]:
    """Each neighbour sends in a loop. A run lasts until its first reply, or at most `MAX_RUN_S`."""
    numbers = count()

    async def ordinary_traffic(name: str, goes_on: Callable[[], bool] = lambda: False) -> Row:
        wanted = takewhile(lambda sent: sent < requests or goes_on(), count())
        bodies = (ordinary(next(numbers), schemas=8) for _ in wanted)
        results = await send_all(cluster.url, bodies, CLIENTS, name)
        outcomes = Counter(result.outcome for result in results)
        return {"beside": name, "requests": len(results), "p95 s": p95(results), **outcomes}

    async def beside(name: str, neighbour: Neighbour) -> Row:
        neighbour_outcomes, end = Counter[str](), time.monotonic() + MAX_RUN_S

        async def send_forever() -> None:
            while True:
                neighbour_outcomes[await neighbour(cluster.url, next(numbers))] += 1

        sending = asyncio.create_task(send_forever())
        row = await ordinary_traffic(name, lambda: not neighbour_outcomes and time.monotonic() < end)
        async with connect(cluster.url) as http:
            health = (await http.get("/health")).status_code
        sending.cancel()
        with suppress(asyncio.CancelledError):
            await sending
        await asyncio.sleep(PAUSE_S)
        return row | {
            "health": str(health),
            "the neighbour": ", ".join(neighbour_outcomes) or "still running",
        }

    await ordinary_traffic("warming up")
    rows = [await ordinary_traffic("nothing")]
    rows += [await beside(name, neighbour) for name, neighbour in NEIGHBOURS.items()]
    rows.append(await ordinary_traffic("nothing"))
    quiet_s = fmean(cast(float, row["p95 s"]) for row in (rows[0], rows[-1]))
    return [row | {"times the quiet p95": cast(float, row["p95 s"] or inf) / quiet_s} for row in rows]
