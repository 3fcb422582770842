"""Broadcasts each step's batch from rank 0, as plain tensors. An adapter goes with its first step.

The ranks' ports have no authentication, so received data is only ever read as numbers or as JSON.
"""

import json
from collections.abc import Iterator
from dataclasses import fields
from itertools import accumulate, count, pairwise
from weakref import WeakKeyDictionary

import numpy as np
import torch

from replicas.adapters.files import Target
from replicas.adapters.lora import Lora
from replicas.parallel.ranks import JoinedRanks
from replicas.scheduling.batch import Batch, ImageRows

_ARRAYS = [each.name for each in fields(Batch) if each.type is np.ndarray]
_NO_ADAPTER = 0


class BatchBroadcaster:
    def __init__(self, ranks: JoinedRanks) -> None:
        self._ranks = ranks
        self._numbers: WeakKeyDictionary[Lora, int] = WeakKeyDictionary()
        """The numbers of the adapters that the other ranks hold. They drop an adapter once rank 0 has."""
        self._next_number = count(_NO_ADAPTER + 1)

    def broadcast(self, batch: Batch) -> None:
        """A step with no image and no new adapter is sent as one tensor."""
        new = [each for each in dict.fromkeys(batch.adapters) if each and each not in self._numbers]
        self._numbers.update(zip(new, self._next_number, strict=False))
        of_images = [each for each in batch.images or () if each is not None]
        held = sorted(self._numbers.values())
        owners = [self._numbers[each] if each else _NO_ADAPTER for each in batch.adapters]
        parts = [np.array(each, np.int64) for each in ([len(of_images)], held, owners)]
        self._ranks.send(_packed(parts + [getattr(batch, name).ravel() for name in _ARRAYS]))
        for array in of_images:
            self._ranks.send(torch.from_numpy(array))
        for adapter in new:
            _send_adapter(self._ranks, adapter)


def received_batches(ranks: JoinedRanks) -> Iterator[Batch]:
    """Yields rank 0's batches, and raises once rank 0 is gone."""
    adapters: dict[int, Lora] = {}
    while True:
        [image_arrays], held, owners, *flat = _unpacked(ranks.receive())
        arrays = dict(zip(_ARRAYS, flat, strict=True))
        arrays["page_entries"] = arrays["page_entries"].reshape(4, -1)
        images = (
            _receive_images(ranks, has_rope=image_arrays == len(ImageRows._fields)) if image_arrays else None
        )
        adapters = {number: adapters.get(number) or _receive_adapter(ranks) for number in held.tolist()}
        yield Batch(**arrays, images=images, adapters=list(map(adapters.get, owners.tolist())))


def _packed(parts: list[np.ndarray]) -> torch.Tensor:
    """One tensor: the number of parts, their lengths, and then the parts concatenated."""
    return torch.from_numpy(np.concatenate([[len(parts), *map(len, parts)], *parts], dtype=np.int64))


def _unpacked(tensor: torch.Tensor) -> list[np.ndarray]:
    numbers = tensor.numpy()
    first = 1 + int(numbers[0])
    edges = accumulate(numbers[1:first].tolist(), initial=first)
    return [numbers[start:stop] for start, stop in pairwise(edges)]


def _receive_images(ranks: JoinedRanks, has_rope: bool) -> ImageRows:
    rows, features = ranks.receive().numpy(), ranks.receive().numpy()
    return ImageRows(rows, features, ranks.receive().numpy() if has_rope else None)


def _send_adapter(ranks: JoinedRanks, adapter: Lora) -> None:
    layout = json.dumps([adapter.digest.hex(), adapter.targets, adapter.offsets])
    ranks.send(torch.frombuffer(bytearray(layout.encode()), dtype=torch.uint8))
    ranks.send(adapter.weights)


def _receive_adapter(ranks: JoinedRanks) -> Lora:
    digest, targets, offsets = json.loads(ranks.receive().numpy().tobytes())
    targets = {module: Target(*each) for module, each in targets.items()}
    return Lora(bytes.fromhex(digest), ranks.receive(), targets, offsets)
