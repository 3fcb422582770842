"""The queue of images for the vision tower, which shares the engine's thread with the steps.

On a thread of its own, the tower would compete with the steps for the same cores. Instead it pauses at
intervals, and the steps get as much time as it has had.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from replicas.model.vision import VisionTower
from replicas.scheduling.images import EncodedImage

_TURN_S = 0.05


class EncodeTask(NamedTuple):
    digest: bytes
    inputs: dict[str, Any]
    result: Future[EncodedImage]
    """Cancelling this future stops the encoding."""


class _StepFailed(BaseException):
    """Carries a failed step's error out through the tower's code, so that the image is not blamed."""


class EncoderQueue:
    def __init__(self, step: Callable[[], bool]) -> None:
        """`step` returns whether there was anything to do."""
        self.waiting: deque[EncodeTask] = deque()
        self._step = step
        self._turn_began = 0.0

    def run_next(self, tower: VisionTower) -> None:
        digest, inputs, result = self.waiting[0]
        self._turn_began = time.monotonic()
        with suppress(InvalidStateError):  # the future was cancelled
            try:
                result.set_result(tower.encode(digest, inputs, lambda: self._pause(result)))
            except _StepFailed as failure:
                raise failure.args[0] from None
            except torch.OutOfMemoryError:
                result.set_exception(MemoryError("An image ran out of memory."))
            except Exception as error:
                result.set_exception(error)
        self.waiting.popleft()

    def _pause(self, result: Future[EncodedImage]) -> None:
        if result.done():
            raise CancelledError
        if (had := (now := time.monotonic()) - self._turn_began) > _TURN_S:
            try:
                while self._step() and time.monotonic() - now < had:
                    pass
            except Exception as error:
                raise _StepFailed(error) from None
            self._turn_began = time.monotonic()
