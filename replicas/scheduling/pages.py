"""Hands out pages of the KV cache. It is also the prefix cache: full pages are found by their tokens."""

import hashlib
from array import array
from collections import Counter, OrderedDict
from math import ceil

from replicas.scheduling.sequence import Sequence


class PagePool:
    def __init__(self, page_count: int, page_size: int) -> None:
        self._page_size = page_size
        # A stack, so that memory that was touched before is used before fresh memory.
        self._blank = list(reversed(range(page_count)))
        # Pages that nobody holds but whose prefix may come back, least recently used first.
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._holders: Counter[int] = Counter()
        self._page_by_key: dict[bytes, int] = {}
        self._key_by_page: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        return len(self._blank) + len(self._idle)

    def admit(self, sequence: Sequence) -> bool:
        """Gives a sequence without pages its longest cached prefix and room for the rest, or else nothing."""
        prefix = self._cached_prefix(sequence)
        shared = sum(page not in self._idle for page in prefix)
        if self._pages_for(sequence) - shared > self.available:
            return False
        for page in prefix:
            self._idle.pop(page, None)
            self._holders[page] += 1
        sequence.pages = prefix
        sequence.page_keys = [self._key_by_page[page] for page in prefix]
        sequence.cached = len(prefix) * self._page_size
        return self.grow(sequence)

    def is_about_to_cache(self, feeding: Sequence, sequence: Sequence) -> bool:
        """Whether `feeding` has yet to fill a page that `sequence` could then share."""
        end = (feeding.cached // self._page_size + 1) * self._page_size
        both_go_on = end < min(len(sequence.tokens), len(feeding.tokens))
        return both_go_on and feeding.salt == sequence.salt and feeding.tokens[:end] == sequence.tokens[:end]

    def grow(self, sequence: Sequence, extra: int = 0) -> bool:
        """Makes room for all of a sequence's known tokens and `extra` more, or else changes nothing."""
        missing = self._pages_for(sequence, extra) - len(sequence.pages)
        if missing > self.available:
            return False
        sequence.pages.extend(self._take() for _ in range(missing))
        return True

    def publish(self, sequence: Sequence) -> None:
        """Offers the pages that a sequence has newly filled to later sequences."""
        for index in range(len(sequence.page_keys), sequence.cached // self._page_size):
            key = self._key(sequence, index, sequence.page_keys[-1] if index else _root_key(sequence))
            sequence.page_keys.append(key)
            if key not in self._page_by_key:
                self._page_by_key[key] = sequence.pages[index]
                self._key_by_page[sequence.pages[index]] = key

    def rewind(self, sequence: Sequence) -> None:
        """Follows a sequence that has lost tokens. Its last one must be fed again, for its logits."""
        sequence.cached = min(sequence.cached, len(sequence.tokens) - 1)
        # A full page may be shared, and must not be written over. So the sequence starts again from the
        # prefix cache, which still has every full page that it keeps.
        if sequence.cached < len(sequence.page_keys) * self._page_size:
            self.release(sequence)
            self.admit(sequence)

    def release(self, sequence: Sequence) -> None:
        # Last page first: a prefix's tail is useless without its head, so it should be evicted sooner.
        for page in reversed(sequence.pages):
            self._holders[page] -= 1
            if self._holders[page]:
                continue
            if page in self._key_by_page:
                self._idle[page] = None
            else:
                self._blank.append(page)
        sequence.pages, sequence.page_keys, sequence.cached = [], [], 0

    def _take(self) -> int:
        if self._blank:
            page = self._blank.pop()
        else:
            page, _ = self._idle.popitem(last=False)
            del self._page_by_key[self._key_by_page.pop(page)]
        self._holders[page] = 1
        return page

    def _cached_prefix(self, sequence: Sequence) -> list[int]:
        pages, key = [], _root_key(sequence)
        # The last token is always fed, because its logits are needed.
        for index in range((len(sequence.tokens) - 1) // self._page_size):
            key = self._key(sequence, index, key)
            if key not in self._page_by_key:
                break
            pages.append(self._page_by_key[key])
        return pages

    def _key(self, sequence: Sequence, index: int, previous_key: bytes) -> bytes:
        # Not `hash()`: a collision would hand one caller's prompt to another.
        tokens = sequence.tokens[index * self._page_size : (index + 1) * self._page_size]
        return hashlib.sha256(previous_key + array("I", tokens).tobytes()).digest()

    def _pages_for(self, sequence: Sequence, extra: int = 0) -> int:
        return ceil((len(sequence.tokens) + extra) / self._page_size)


def _root_key(sequence: Sequence) -> bytes:
    # Hashed otherwise than a page, or a salt could be made to stand for another tenant's first pages.
    return hashlib.sha512(sequence.salt).digest()
