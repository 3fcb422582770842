"""Gives each step's batch to every rank. An adapter's weights go only with the first that needs them."""

from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakValueDictionary

from replicas.adapters.lora import Lora
from replicas.parallel.ranks import JoinedRanks
from replicas.scheduling.batch import Batch


class Announcer:
    def __init__(self, ranks: JoinedRanks) -> None:
        self._ranks = ranks
        self._sent: WeakValueDictionary[bytes, Lora] = WeakValueDictionary()

    def announce(self, batch: Batch) -> None:
        used = {each.digest: each for each in batch.adapters if each}
        kept: dict[bytes, Lora | None] = {**used, **dict.fromkeys(self._sent)}
        self._ranks.send((kept, replace(batch, adapters=[each and each.digest for each in batch.adapters])))
        self._sent.update(used)


def announced(ranks: JoinedRanks) -> Iterator[Batch]:
    """It raises when the leader has gone."""
    held: dict[bytes, Lora] = {}
    while True:
        kept, batch = ranks.receive()
        held = {key: new or held[key] for key, new in kept.items()}
        yield replace(batch, adapters=[key and held[key] for key in batch.adapters])
