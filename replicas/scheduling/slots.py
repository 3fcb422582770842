"""Admission and preemption: decides which sequences run, and so hold a batch slot and pages.

Every request gets its first slot before any gets a second. Ties go by priority, then to the request with
fewer slots, and then by arrival.
"""

import math
from collections import Counter, deque

from replicas.scheduling.pages import PagePool
from replicas.scheduling.sequence import Group, Sequence

MAX_OVERTAKEN = 32
"""A request that has been overtaken this often outranks every priority, so that none starves."""


class Slots:
    """Every sequence must fit the pool alone, so that the top-ranked one can always make progress."""

    def __init__(self, pool: PagePool, size: int, share_prefill: bool) -> None:
        self.running: list[Sequence] = []
        """In the order of admission."""
        self._pool = pool
        self._size = size
        self._share_prefill = share_prefill
        self._waiting: dict[Group, deque[Sequence]] = {}
        """Every group with a waiting or running sequence has an entry, in order of arrival."""
        self._held: Counter[Group] = Counter()
        self._free_indices = list(reversed(range(size)))

    def add(self, sequence: Sequence) -> None:
        self._waiting.setdefault(sequence.group, deque()).append(sequence)

    def remove(self, sequence: Sequence) -> None:
        group = sequence.group
        if sequence.pages:  # it is running
            self.preempt(sequence)
        self._waiting[group].remove(sequence)
        if not (self._waiting[group] or self._held[group]):
            del self._waiting[group], self._held[group]

    def grow(self) -> None:
        """Gives each running sequence the pages for its known tokens, or preempts it."""
        for sequence in list(self.running):
            self._pool.trim(sequence)
            if self._pool.is_stale(sequence):
                self.preempt(sequence)
        for sequence in list(self.running):
            while sequence.pages and not self._pool.grow(sequence):
                self.preempt(self._weakest())

    def admit(self) -> list[Sequence]:
        admitted = []
        while sequence := self._admit_next():
            admitted.append(sequence)
        return admitted

    def preempt(self, sequence: Sequence) -> None:
        # The sequence keeps its tokens, so resuming is an ordinary prefill, mostly from the prefix cache.
        self.running.remove(sequence)
        self._free_indices.append(sequence.index)
        self._held[sequence.group] -= 1
        self._pool.release(sequence)
        self._waiting[sequence.group].appendleft(sequence)

    def _admit_next(self) -> Sequence | None:
        short_of_pages = None
        for group in sorted((group for group, waiting in self._waiting.items() if waiting), key=self._rank):
            # Only a group of equal rank may pass one that waits for pages. A lower one would soon be
            # preempted.
            if short_of_pages not in (None, self._rank(group)[:2]):
                return None
            sequence = self._waiting[group][0]
            is_full = len(self.running) == self._size
            if is_full and not self._outranks(group, self._weakest().group):
                return None
            if self._is_about_to_be_cached(sequence):
                continue
            if is_full:
                self.preempt(self._weakest())
            if self._find_pages(sequence):
                self._start(sequence)
                return sequence
            if self._held[group] or group.overtaken >= MAX_OVERTAKEN:
                return None
            short_of_pages = self._rank(group)[:2]
        return None

    def _find_pages(self, sequence: Sequence) -> bool:
        """Allocates the sequence's pages. Only a request's first sequence may preempt others for them."""
        group = sequence.group
        while not self._pool.admit(sequence):
            if self._held[group] or not self.running or not self._outranks(group, self._weakest().group):
                return False
            self.preempt(self._weakest())
        return True

    def _start(self, sequence: Sequence) -> None:
        for earlier in self._waiting:
            if earlier is sequence.group:
                break
            earlier.overtaken += not self._held[earlier]
        self._waiting[sequence.group].popleft()
        self._held[sequence.group] += 1
        self.running.append(sequence)
        sequence.index = self._free_indices.pop()

    def _rank(self, group: Group, held: int | None = None) -> tuple[bool, float, int]:
        """The sort key of a group's claim to one more slot. Lower goes first."""
        held = self._held[group] if held is None else held
        is_overdue = not held and group.overtaken >= MAX_OVERTAKEN
        return held > 0, -math.inf if is_overdue else group.priority, held

    def _outranks(self, group: Group, holder: Group) -> bool:
        return self._rank(group) < self._rank(holder, self._held[holder] - 1)

    def _weakest(self) -> Sequence:
        """The sequence to preempt: the youngest of those with the weakest claim to a slot."""
        return max(reversed(self.running), key=lambda s: self._rank(s.group, self._held[s.group] - 1))

    def _is_about_to_be_cached(self, sequence: Sequence) -> bool:
        """If a running sequence is about to cache the same prefix, waiting beats computing it twice."""
        return self._share_prefill and any(
            self._pool.is_about_to_cache(each, sequence) for each in self.running
        )
