"""Requests whose answers can be judged exactly, and a client that retries only if it is asked to."""

import asyncio
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import httpx
import numpy as np
from tqdm import tqdm

from benchmarks.judge import is_valid
from benchmarks.soak.cluster import MODEL
from grammar_cache.request_errors import ingress_lost

MAX_TOKENS = 32
_LOST = "lost: "
"""The prefix of the outcome of a request that got neither an answer nor an error of gramserve's."""


@dataclass(frozen=True)
class Result:
    outcome: str
    """"valid", "told to retry", "refused", or what went wrong."""
    seconds: float
    cached_share: float
    resends: int = 0


def ordinary(number: int, schemas: int = 50) -> dict[str, Any]:
    """An ordinary request; odd numbers stream. Its logprobs reveal a chunk that was lost or repeated."""
    properties = {"ticket": {"const": f"job-{number % schemas}"}, "note": {"type": "string", "maxLength": 40}}
    return {
        "model": MODEL,
        "messages": [{"role": "user", "content": f"Write a short note on job {number}."}],
        "guided_json": {"type": "object", "properties": properties, "required": list(properties)},
        "max_tokens": MAX_TOKENS,
        "on_max_tokens": "close",
        "temperature": int(number % 5 == 0),
        "seed": number,
        "logprobs": True,
        "stream": number % 2 == 1,
    }


async def send(http: httpx.AsyncClient, body: dict[str, Any]) -> Result:
    started = time.perf_counter()
    try:
        reply = await http.post("/v1/chat/completions", json=body)
    except httpx.TransportError as error:
        return Result(f"{_LOST}{type(error).__name__}", time.perf_counter() - started, 0)
    seconds = time.perf_counter() - started
    if reply.status_code == 503 and ingress_lost().message in reply.text:
        return Result(f"{_LOST}status 503", seconds, 0)
    if reply.status_code in (429, 503) and "Retry-After" in reply.headers:
        return Result("told to retry", seconds, 0)
    if reply.status_code != 200:
        return Result("refused" if reply.status_code == 400 else f"status {reply.status_code}", seconds, 0)
    events = [line.removeprefix("data: ") for line in reply.text.split("\n") if line.startswith("data: {")]
    chunks = [json.loads(event) for event in events] if body["stream"] else [reply.json()]
    if chunks and "error" in chunks[-1]:
        return Result("failed in the stream", seconds, 0)
    if not chunks or not (usage := chunks[-1].get("usage")):
        return Result(f"{_LOST}cut short", seconds, 0)
    cached_share = usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"]
    return Result(_judged(body, chunks), seconds, cached_share)


async def send_again_if_lost(http: httpx.AsyncClient, body: dict[str, Any], resends: int) -> Result:
    """Retries a request that was lost with an ingress, as docs/reference/operations.md advises."""
    started = time.perf_counter()
    for attempt in range(resends + 1):
        await asyncio.sleep(2**attempt - 1)
        if not (result := await send(http, body)).outcome.startswith(_LOST):
            break
    return replace(result, seconds=time.perf_counter() - started, resends=attempt)


async def send_all(
    url: str, bodies: Iterable[dict[str, Any]], clients: int, name: str, resends: int = 0, pause_s: float = 0
) -> list[Result]:
    results: list[Result] = []
    waiting = iter(bodies)

    async def client() -> None:
        for body in waiting:
            results.append(await send_again_if_lost(http, body, resends))
            bar.update()
            await asyncio.sleep(pause_s)

    with tqdm(desc=name, mininterval=5) as bar:
        async with connect(url) as http:
            await asyncio.gather(*(client() for _ in range(clients)))
    return results


def connect(url: str) -> httpx.AsyncClient:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncClient(base_url=url, timeout=600, limits=limits)


def p95(results: list[Result], outcome: str = "valid") -> float | None:
    seconds = [result.seconds for result in results if result.outcome == outcome]
    return float(np.percentile(seconds, 95)) if seconds else None


def _judged(body: dict[str, Any], chunks: list[Any]) -> str:
    choices = [chunk["choices"][0] for chunk in chunks]
    text = "".join((choice.get("delta") or choice["message"])["content"] for choice in choices)
    tokens = [token["bytes"] for choice in choices for token in choice["logprobs"]["content"]]
    if (
        len(tokens) != chunks[-1]["usage"]["completion_tokens"]
        or bytes(b for t in tokens for b in t) != text.encode()
    ):
        return "tokens lost or repeated"
    return "valid" if "guided_json" not in body or is_valid(text, body["guided_json"]) else "invalid"
