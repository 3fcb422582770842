"""The GPU back end with no GPU behind it. The host does all its work, and no kernel of the model runs.

The sampler's operators do run, but on a few columns of logits, so they cost about what launching them would.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.gpu import random_weights
from benchmarks.host.scripts import Scripts
from replicas.ipc.records import DRAWN, NO_TOKEN, RECORD
from replicas.model.backends.interface import Kernels
from replicas.model.runner import ModelRunner
from replicas.sampling.draw import DrawnRow
from replicas.scheduling.batch import Batch
from replicas.settings import EngineSettings

COUNTERS = np.dtype([(name, np.float64) for name in ("step_s", "steps", "in_graphs", "sequences")])
"""The benchmark sets `step_s`, and the stand-in updates the other counters."""
_UNLIKELY = -20


def counters_in(folder: str, mode: Any = "r+") -> np.ndarray:
    return np.asarray(np.memmap(Path(folder, "counters"), COUNTERS, mode, shape=1))


class _Gpu:
    """A fake GPU. It reports an H100's number of SMs, which decides how attention is split."""

    device, processors, capability, default_dtype = torch.device("cpu"), 132, (9, 0), "bfloat16"

    def __init__(self, counters: np.ndarray) -> None:
        self._counters, self._free_at = counters, 0.0

    def begin_step(self) -> "_Step":
        step_s = float(self._counters["step_s"][0])
        self._free_at = max(self._free_at, time.perf_counter()) + step_s
        return _Step(self._free_at, step_s)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        def replay() -> None:
            self._counters["in_graphs"] += 1

        return replay


class _Step:
    def __init__(self, ends_at: float, seconds: float) -> None:
        self._ends_at, self._seconds = ends_at, seconds

    def end_forward(self) -> None:
        pass

    def download(self, records: torch.Tensor) -> None:
        self._records = records

    def wait(self) -> tuple[np.ndarray, float]:
        time.sleep(max(self._ends_at - time.perf_counter(), 0))
        return self._records.numpy(), self._seconds


def _top_scores(scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Stands in for the Triton kernel of that name."""
    top = scores.topk(count)
    return top.indices.int(), top.values, scores.logsumexp(1)


class ScriptedRunner(ModelRunner):
    """A runner that samples each request's scripted answer. It supports only greedy requests."""

    def __init__(self, settings: EngineSettings, ranks: None) -> None:
        torch.set_num_threads(1)  # idle threads would spin, and a GPU's host has none
        self._counters = counters_in(settings.model_id)
        self._scripts = Scripts(settings.model_id, settings.max_batch_size, settings.max_model_len)
        patch("replicas.model.backends.cuda.sampling.top_scores", _top_scores).start()
        with patch("replicas.model.backends.selection.find_gpu", lambda: _Gpu(self._counters)):
            super().__init__(settings, random_weights)

    def run(self, batch: Batch) -> torch.Tensor:
        self._counters["steps"] += 1
        self._counters["sequences"] += len(batch.indices)
        given = batch.token_ids
        token_ids = np.where(given < 0, self._drawn.numpy()[(~given).clip(min=0)], given)
        following = self._scripts.after(token_ids, batch.positions, batch.indices, batch.query_starts)
        self._next_tokens = following[batch.logit_rows]
        return super().run(batch)

    def sample(self, logits: torch.Tensor, bitmask: np.ndarray, custom_rows: list[DrawnRow]) -> torch.Tensor:
        staged = bitmask.copy()  # as into pinned memory
        drawn = super().sample(torch.zeros(len(logits), DRAWN), staged[:, :1].copy(), [])
        records = drawn.numpy().view(RECORD)[:, 0]
        records["drawn_ids"], records["top_logits"], records["log_total"] = NO_TOKEN, _UNLIKELY, 0
        for kind in ("drawn", "top"):
            records[f"{kind}_ids"][:, 0], records[f"{kind}_logits"][:, 0] = self._next_tokens, 0
        self._drawn.numpy()[: len(records)] = self._next_tokens
        return drawn

    def _set_up(self) -> None:
        super()._set_up()
        # A GPU gathers the logit rows on the device, so give them one column and spare the host the copy.
        cast(Any, self._forward)._output = torch.empty(self._settings.max_logit_rows, 1)

    def _decode(self, kernels: Kernels) -> torch.Tensor:
        return torch.empty(len(kernels.logit_rows), 1)
