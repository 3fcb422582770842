"""Measures how busy the host can keep a GPU, with constrained streams through Ray and HTTP. It needs no GPU.

The device is a stand-in that only waits, and "writes" one fixed answer. All that a host does is real:
scheduling, masks, guides, text and streaming. What a GPU would do to logits is left out. Drafts are off, or
they would guess that answer.
"""

import argparse
import asyncio
import json
import random
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx
import numpy as np
import torch
from transformers import AutoTokenizer, LlamaForCausalLM

from benchmarks.gpu import write_model_folder
from benchmarks.judge import is_valid
from benchmarks.soak.cluster import MODEL, soak_cluster
from deployments.model.deployment import Model
from grammar_cache.guiding.guide import Guide
from replicas.engine.overlap import Overlap
from replicas.model.backends.cpu.backend import CpuBackend
from replicas.sampling.favourites import COUNT, Favourites
from replicas.sampling.masks import TokenMasks
from replicas.settings import EngineSettings

STEP_S = 0.005
_PROMPT = [1, 2, 3]
_RECORDS = 24
_FIELDS = {
    "name": {"type": "string"},
    "kind": {"enum": ["person", "company", "place"]},
    "age": {"type": "integer"},
    "note": {"type": "string"},
}
_SCHEMA = {"type": "array", "items": {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}}
_WORDS = re.findall(
    r"\w+",
    "harbour morning engine paper winter market silver garden letter bridge river window yellow music "
    "station forest doctor island ticket kitchen summer camera village bottle",
)
# What the replica counts, in a file that the benchmark reads.
_COUNTERS = ("steps", "tokens", "guide seconds")


def _answer() -> str:
    chance = random.Random(0)
    records = [
        {
            "name": " ".join(chance.sample(_WORDS, 2)),
            "kind": chance.choice(_FIELDS["kind"]["enum"]),
            "age": chance.randrange(100),
            "note": " ".join(chance.sample(_WORDS, 12)),
        }
        for _ in range(_RECORDS)
    ]
    return json.dumps(records)


class _WaitingStep:
    def __init__(self, backend: "_WaitingBackend") -> None:
        self._backend, self._done_at = backend, 0.0

    def end_forward(self) -> None:
        self._done_at = self._backend.free_at

    def end(self) -> None:
        pass

    @contextmanager
    def results(self) -> Iterator[float]:
        time.sleep(max(self._done_at - time.perf_counter(), 0))
        yield STEP_S


class _WaitingBackend(CpuBackend):
    """A row of its logits is one number: the token that comes next."""

    def __init__(self, counters: np.ndarray, settings: EngineSettings) -> None:
        super().__init__(settings)
        tokenizer = AutoTokenizer.from_pretrained(settings.model_id)
        self._script = np.array([*_PROMPT, *tokenizer.encode(_answer()), tokenizer.eos_token_id], np.float32)
        self._counters, self.free_at = counters, 0.0

    def begin_step(self) -> Any:
        return _WaitingStep(self)

    def bind(self, *_: Any) -> Any:
        def forward(batch: Any) -> torch.Tensor:
            self.free_at = max(self.free_at, time.perf_counter()) + STEP_S
            self._counters[:2] += 1, len(batch.logit_rows)
            return torch.from_numpy(self._script[batch.positions[batch.logit_rows] + 1, None])

        return forward


def stand_in_for_a_gpu(folder: str, halves: bool) -> None:
    counters, advance = np.asarray(_counters(folder)), Guide.advance

    def timed_advance(*arguments: Any) -> Any:
        began = time.thread_time()
        outcome = advance(*arguments)
        counters[2] += time.thread_time() - began
        return outcome

    def favourites_of(logits: torch.Tensor) -> Favourites:
        rows = len(logits)
        return Favourites(logits[:, :1].long().expand(-1, COUNT), torch.zeros(rows, COUNT), torch.zeros(rows))

    settings = partial(EngineSettings, optimisations=frozenset({"fusion", "jump_forward"}))
    patches = [
        patch("deployments.model.deployment.EngineSettings", settings),
        patch("replicas.model.runner._choose_backend", partial(_WaitingBackend, counters)),
        patch("replicas.engine.core.favourites_of", favourites_of),
        patch("replicas.engine.core.sample", lambda logits, _: logits[:, 0].long()),
        patch.object(TokenMasks, "apply", lambda *_: None),
        patch.object(Guide, "advance", timed_advance),
    ]
    for each in patches if halves else [*patches, patch.object(Overlap, "pays", lambda *_: False)]:
        each.start()


def _counters(folder: str, mode: Any = "r+") -> np.ndarray:
    return np.memmap(Path(folder, "counters"), np.float64, mode, shape=len(_COUNTERS))


async def _stream(client: httpx.AsyncClient) -> None:
    body = {"model": MODEL, "prompt": _PROMPT, "max_tokens": 4096, "stream": True, "guided_json": _SCHEMA}
    async with client.stream("POST", "/v1/completions", json=body) as response:
        chunks = [line[6:] async for line in response.aiter_lines() if line.startswith("data: {")]
    text = "".join(json.loads(chunk)["choices"][0]["text"] for chunk in chunks)
    if text != _answer() or not is_valid(text, _SCHEMA):
        raise SystemExit(f"A stream went wrong: {text!r}")


async def measure(url: str, counters: np.ndarray, streams: int, seconds: float) -> None:
    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(base_url=url, timeout=120, limits=limits) as client:
        is_over = False

        async def keep_streaming(delay: float) -> None:
            await asyncio.sleep(delay)  # or all would end at once
            while not is_over:
                await _stream(client)

        clients = asyncio.gather(*(keep_streaming(index / 8) for index in range(streams)))
        await asyncio.sleep(streams / 8 + 2)
        began, before = time.perf_counter(), counters.copy()
        await asyncio.sleep(seconds)
        (steps, tokens, guide_s), seconds, is_over = counters - before, time.perf_counter() - began, True
        await clients
    print(
        f"{streams} streams: the device is {steps * STEP_S / seconds:.0%} busy, "
        f"with {tokens / steps:.0f} rows a step and {tokens / seconds:.0f} tokens a second. "
        f"The guides take {guide_s / tokens * 64e3:.1f} ms for 64 tokens."
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=64, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=20, help="default: %(default)s")
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s"
    )
    parser.add_argument("--no-halves", action="store_true", help="never split the batch")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        LlamaForCausalLM(write_model_folder(folder, "tiny", options.tokenizer, 8192)).save_pretrained(folder)
        counters = _counters(folder, "w+")

        class WaitingModel(Model):
            def __init__(self, *arguments: Any) -> None:
                from benchmarks.overlap import stand_in_for_a_gpu  # by name, not as a copy of `__main__`

                stand_in_for_a_gpu(folder, halves=not options.no_halves)
                super().__init__(*arguments)

        model = {"id": folder, "max_batch_size": options.streams}
        with patch("deployments.app.Model", WaitingModel), soak_cluster(model, replicas=1) as cluster:
            asyncio.run(measure(cluster.url, counters, options.streams, options.seconds))


if __name__ == "__main__":
    main()
