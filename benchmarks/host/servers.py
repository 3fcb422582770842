"""Two ways to reach the stand-in GPU: through Ray and HTTP, or straight through the engine."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil

from benchmarks.bare import Job, processes_of, run_job
from benchmarks.host.scripts import PROMPT_TOKENS
from benchmarks.load import connect
from benchmarks.soak.cluster import MODEL, soak_cluster
from deployments.model.deployment import Model
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from replicas.request import GenerationRequest, Sampling
from replicas.settings import ON_A_GPU, EngineSettings
from replicas.supervisor.engine import Engine

MAX_TOKENS = 256
_KV_CACHE_BYTES = 2 << 30
_RUNNER = "benchmarks.host.device:ScriptedRunner"


class Server(NamedTuple):
    ask: Callable[[list[int]], Awaitable[tuple[str, int]]]
    """Takes a prompt, and returns the answer's text and its number of tokens."""
    processes: Callable[[], dict[str, list[psutil.Process]]]


class ScriptedModel(Model):
    async def __init__(self, *arguments: Any) -> None:  # type: ignore[misc]
        Engine.new_runner = _RUNNER
        await super().__init__(*arguments)  # type: ignore[func-returns-value]


class ScriptedEngine(Engine):
    new_runner = _RUNNER


@asynccontextmanager
async def whole_server(folder: str, schema: Any) -> AsyncIterator[Server]:
    async def ask(prompt: list[int]) -> tuple[str, int]:
        body = {"model": MODEL, "prompt": prompt, "guided_json": schema, "temperature": 0}
        async with http.post("completions", json=body | {"max_tokens": MAX_TOKENS}) as reply:
            completion = await reply.json()
        if "error" in completion:
            raise SystemExit(completion["error"]["message"])
        return completion["choices"][0]["text"], completion["usage"]["completion_tokens"]

    def processes() -> dict[str, list[psutil.Process]]:
        return {
            "engine": cluster.engines(),
            "workers": cluster.workers(),
            "replica": cluster.processes("model"),
            "ingress": cluster.processes("ingress"),
            "proxy": cluster.proxies(),
        }

    model = {"id": folder, "kv_cache_bytes": _KV_CACHE_BYTES, **ON_A_GPU._asdict()}
    with patch("deployments.app.Model", ScriptedModel), soak_cluster(model, replicas=1) as cluster:
        async with connect(f"{cluster.url}/v1") as http:
            yield Server(ask, processes)


@asynccontextmanager
async def bare_server(folder: str, schema: Any) -> AsyncIterator[Server]:
    async def ask(prompt: list[int]) -> tuple[str, int]:
        request = GenerationRequest(prompt, MAX_TOKENS, sampling=Sampling(temperature=0))
        answer = await run_job(engine, Job(request, compiled))
        return answer.text, answer.finish.completion_tokens

    compiled = compile_constraint(Schema(json.dumps(schema)), load_vocabulary(folder, CALL_MARKERS))
    settings = EngineSettings(
        folder, PROMPT_TOKENS + MAX_TOKENS, kv_cache_bytes=_KV_CACHE_BYTES, **ON_A_GPU._asdict()
    )
    with closing(await ScriptedEngine.start(settings)) as engine:
        yield Server(ask, lambda: processes_of(engine))
