"""Sends each constraint to a worker once, and only its digest after that."""

from cachetools import LRUCache

from grammar_cache.compiled import CompiledConstraint

_BYTES = 16 << 20


class SentConstraints:
    """An LRU cache, mirrored at both ends of a channel. Both see the same order, so they evict alike."""

    def __init__(self) -> None:
        self._known: LRUCache[bytes, CompiledConstraint] = LRUCache(_BYTES, lambda each: each.size)

    def to_send(self, constraint: CompiledConstraint) -> CompiledConstraint | bytes:
        sent = constraint.digest if constraint.digest in self._known else constraint
        self.received(sent)
        return sent

    def received(self, sent: CompiledConstraint | bytes) -> CompiledConstraint:
        if isinstance(sent, bytes):
            return self._known[sent]
        if sent.size <= _BYTES:
            self._known[sent.digest] = sent
        return sent
