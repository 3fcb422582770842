"""Allocates the KV cache's pages (vLLM's blocks), and is the prefix cache: full pages are found by hash.

Every sequence has a page for each `page_size` tokens. Sliding-window and recurrent layers keep less, in
secondary pools that this one keeps in step.
"""

import hashlib
from array import array
from math import ceil, inf

from replicas.scheduling.blocks import BlockAllocator
from replicas.scheduling.sequence import Sequence, Span
from replicas.scheduling.snapshots import Snapshots
from replicas.scheduling.windows import WindowPages


class PagePool:
    def __init__(
        self,
        page_count: int,
        page_size: int,
        windows: WindowPages | None = None,
        snapshots: Snapshots | None = None,
        short_rope_length: int | None = None,
    ) -> None:
        """Beyond `short_rope_length` tokens, LongRoPE switches frequencies for the whole sequence."""
        self._pages = BlockAllocator(page_count)
        self._page_size = page_size
        self._windows = windows
        self._snapshots = snapshots
        self._secondary_pools = [pool for pool in (windows, snapshots) if pool]
        self._short_rope_length = short_rope_length or inf

    @property
    def available(self) -> int:
        return self._pages.available

    @property
    def use(self) -> float:
        """The used fraction of the fullest pool."""
        return max([1 - self.available / self._pages.count, *(pool.use for pool in self._secondary_pools)])

    @property
    def keeps_drafts(self) -> bool:
        """Whether accepted draft tokens stay cached. With recurrent layers they must be fed again."""
        return not self._snapshots

    def admit(self, sequence: Sequence) -> bool:
        """Gives a sequence its longest cached prefix and pages for the rest.

        Returns False if they do not fit.
        """
        sequence.has_long_rope = self._needs_long_rope(sequence)
        seen = self._cached_keys(sequence)
        counts = set(range(1, len(seen) + 1)).intersection(
            *(pool.resumable(seen) for pool in self._secondary_pools)
        )
        keys, needed = seen[: max(counts, default=0)], self._pages_for(sequence)
        if not self._has_room(sequence, needed, owned=sum(map(self._pages.is_held, keys))):
            return False
        sequence.pages, sequence.page_keys = list(map(self._pages.share, keys)), keys
        sequence.num_computed_tokens = len(keys) * self._page_size
        if self._windows:
            self._windows.resume(sequence)
        if self._snapshots:
            self._snapshots.resume(sequence, len(seen))
        return self.grow(sequence)

    def is_about_to_cache(self, feeding: Sequence, sequence: Sequence) -> bool:
        """Whether `feeding` has yet to fill a page that `sequence` could then share."""
        end = (feeding.num_computed_tokens // self._page_size + 1) * self._page_size
        if end >= len(feeding.tokens) or end >= len(sequence.tokens):
            return False
        is_alike = feeding.salt == sequence.salt and feeding.tokens[:end] == sequence.tokens[:end]
        return is_alike and feeding.digests_between(0, end) == sequence.digests_between(0, end)

    def grow(self, sequence: Sequence, extra: int = 0) -> bool:
        """Makes room for all of a sequence's known tokens and `extra` more, or else changes nothing."""
        if len(sequence.tokens) + extra <= len(sequence.pages) * self._page_size:
            return True
        needed = self._pages_for(sequence, extra)
        if not self._has_room(sequence, needed, owned=len(sequence.pages)):
            return False
        sequence.pages.extend(self._pages.take() for _ in range(needed - len(sequence.pages)))
        if self._windows:
            self._windows.reserve(sequence, needed)
        return True

    def trim(self, sequence: Sequence) -> None:
        """Frees the window pages that only the last step needed.

        Call it for each running sequence before a step.
        """
        if self._windows:
            self._windows.trim(sequence)

    def is_stale(self, sequence: Sequence) -> bool:
        """Whether the sequence has crossed LongRoPE's threshold, so that its KV cache must be recomputed."""
        return sequence.has_long_rope != self._needs_long_rope(sequence)

    def span_limit(self, sequence: Sequence) -> int:
        """How many of the sequence's uncomputed tokens its next span may hold."""
        return self._snapshots.span_limit(sequence) if self._snapshots else sequence.num_uncomputed_tokens

    def prepare(self, span: Span) -> None:
        """Allocates the window pages and the snapshot that the span writes to, from the sequence's
        reservation.
        """
        if self._windows:
            self._windows.prepare(span.sequence, span.stop)
        if self._snapshots:
            self._snapshots.prepare(span.sequence, span.stop)

    def prepare_draft(self, sequence: Sequence, length: int) -> bool:
        """Makes room for a draft.

        Returns False if there is none, or if the draft crosses LongRoPE's threshold.
        """
        stop = len(sequence.tokens) + length
        if len(sequence.tokens) <= self._short_rope_length < stop or not self.grow(sequence, length):
            return False
        if self._windows:
            self._windows.prepare(sequence, stop)
        return True

    def publish(self, sequence: Sequence) -> None:
        """Adds a sequence's newly filled pages to the prefix cache."""
        for index in range(len(sequence.page_keys), sequence.num_computed_tokens // self._page_size):
            key = self._key(sequence, index, sequence.page_keys[-1] if index else _root_key(sequence))
            sequence.page_keys.append(key)
            self._pages.publish(sequence.pages[index], key)
            for pool in self._secondary_pools:
                pool.publish(sequence, index)

    def rewind(self, sequence: Sequence) -> bool:
        """Rolls the cache back after a sequence has lost tokens. The last token is fed again, for its logits.

        Returns False if the sequence had to give up its pages and could not get them back.
        """
        sequence.num_computed_tokens = min(sequence.num_computed_tokens, len(sequence.tokens) - 1)
        if self._snapshots:
            self._snapshots.rewind(sequence)
        if sequence.num_computed_tokens >= len(sequence.page_keys) * self._page_size:
            return True
        # A full page may be shared and must not be overwritten, so re-admit from the prefix cache.
        self.release(sequence)
        return self.admit(sequence)

    def release(self, sequence: Sequence) -> None:
        # Last page first: a prefix's tail is useless without its head, so it should be evicted sooner.
        for page in reversed(sequence.pages):
            self._pages.release(page)
        for pool in self._secondary_pools:
            pool.release(sequence)
        sequence.pages, sequence.page_keys, sequence.unverified_token_ids = [], [], ()
        sequence.num_computed_tokens = sequence.listed_pages = 0

    def _has_room(self, sequence: Sequence, pages: int, owned: int) -> bool:
        return pages - owned <= self.available and all(
            pool.has_room(sequence, pages) for pool in self._secondary_pools
        )

    def _needs_long_rope(self, sequence: Sequence) -> bool:
        return len(sequence.tokens) > self._short_rope_length

    def _cached_keys(self, sequence: Sequence) -> list[bytes]:
        keys, key = [], _root_key(sequence)
        # The last token is always fed, because its logits are needed.
        for index in range((len(sequence.tokens) - 1) // self._page_size):
            key = self._key(sequence, index, key)
            if key not in self._pages:
                break
            keys.append(key)
        return keys

    def _key(self, sequence: Sequence, index: int, previous_key: bytes) -> bytes:
        # Not `hash()`: a collision would hand one caller's prompt to another.
        start, stop = index * self._page_size, (index + 1) * self._page_size
        tokens = array("I", sequence.tokens[start:stop]).tobytes()
        return hashlib.sha256(previous_key + tokens + sequence.digests_between(start, stop)).digest()

    def _pages_for(self, sequence: Sequence, extra: int = 0) -> int:
        return ceil((len(sequence.tokens) + extra) / self._page_size)


def _root_key(sequence: Sequence) -> bytes:
    # Not the pages' hash function, or a crafted salt could equal the key of another tenant's first pages.
    return hashlib.sha512(bytes([sequence.has_long_rope]) + sequence.salt).digest()
