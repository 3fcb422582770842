"""Ordinary requests beside clients that would each take the whole server, if it let them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from benchmarks.report import Row
from benchmarks.soak.cluster import SoakCluster
from benchmarks.soak.traffic import connect, ordinary, p95, send_all

CLIENTS = 4
STALLED_UPLOADS = 1030

Neighbour = Callable[[str, int], Awaitable[str]]
"""Takes the server's address and a number that makes it unlike the last one. Returns how it fared."""


def _request(fields: Callable[[int], dict[str, Any]]) -> Neighbour:
    async def neighbour(url: str, number: int) -> str:
        plain = {name: value for name, value in ordinary(2 * number).items() if name != "guided_json"}
        async with connect(url) as http:
            reply = await http.post("/v1/chat/completions", json=plain | fields(number))
        return "answered" if reply.status_code == 200 else reply.json()["error"]["code"]

    return neighbour


def _late_branches(branches: int) -> Neighbour:
    """A long constant hides from vetting a union whose branches all start with a string of their own."""

    def record(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": list(properties)}

    def fields(number: int) -> dict[str, Any]:
        alike = [
            record(text={"type": "string", "maxLength": 100 + i}, **{f"k{i}": {"type": "integer"}})
            for i in range(branches)
        ]
        schema = record(lead={"const": f"{number}x" * 40}, body={"anyOf": alike})
        return {"guided_json": schema, "max_tokens": 400, "schema_in_prompt": False}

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
HEAD_START_S = 5


async def neighbours(cluster: SoakCluster, requests: int) -> list[Row]:
    """Each neighbour comes again as soon as it has its answer. Quiet is measured before each."""
    numbers, rows = count(), []

    async def ordinary_traffic(name: str) -> tuple[float | None, Counter[str]]:
        bodies = (ordinary(next(numbers), schemas=8) for _ in range(requests))
        results = await send_all(cluster.url, bodies, CLIENTS, name)
        return p95(results), Counter(result.outcome for result in results)

    async def pester(neighbour: Neighbour, fared: Counter[str]) -> None:
        while True:
            fared[await neighbour(cluster.url, next(numbers))] += 1

    await ordinary_traffic("warming up")
    for name, neighbour in NEIGHBOURS.items():
        (quiet, _), fared = await ordinary_traffic("quiet"), Counter[str]()
        pestering = asyncio.create_task(pester(neighbour, fared))
        await asyncio.sleep(HEAD_START_S)
        beside, outcomes = await ordinary_traffic(name)
        async with connect(cluster.url) as http:
            health = (await http.get("/health")).status_code
        pestering.cancel()
        with suppress(asyncio.CancelledError):
            await pestering
        await asyncio.sleep(HEAD_START_S)
        figures = {"quiet p95 s": quiet, "p95 s": beside, **outcomes, "health": health}
        rows.append({"beside": name, **figures, "the neighbour": str(dict(fared) or "not yet answered")})
    return rows
