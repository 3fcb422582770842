"""The page pool of sliding-window layers. A sequence frees the pages that fall behind its window.

Pages are allocated only as tokens are fed, so room is reserved beforehand: a quota for each sequence, and
shared headroom for one step.
"""

from math import ceil

from replicas.scheduling.blocks import BlockAllocator
from replicas.scheduling.sequence import Sequence


def window_quota(window: int, page_size: int) -> int:
    """The pages that a sequence needs: its window, the page being written, and one that a span may enter."""
    return ceil((window - 1) / page_size) + 2


def step_headroom(max_step_tokens: int, page_size: int) -> int:
    return max_step_tokens // page_size


class WindowPages:
    def __init__(self, count: int, page_size: int, window: int, max_step_tokens: int) -> None:
        self._blocks = BlockAllocator(count)
        self._page_size = page_size
        self._pages_behind = ceil((window - 1) / page_size)
        self._quota = window_quota(window, page_size)
        self._unreserved = self._room = count - step_headroom(max_step_tokens, page_size)
        self._reserved: dict[Sequence, int] = {}

    @property
    def use(self) -> float:
        return 1 - self._unreserved / self._room

    def has_room(self, sequence: Sequence, pages: int) -> bool:
        return self._missing(sequence, pages) <= self._unreserved

    def reserve(self, sequence: Sequence, pages: int) -> None:
        missing = self._missing(sequence, pages)
        self._reserved[sequence] = self._reserved.get(sequence, 0) + missing
        self._unreserved -= missing

    def resumable(self, keys: list[bytes]) -> set[int]:
        """The prefix lengths, in pages of `keys`, at which a whole window is cached."""
        counts, run = set(), 0
        for count, key in enumerate(keys, 1):
            run = run + 1 if key in self._blocks else 0
            if run >= min(count, self._pages_behind):
                counts.add(count)
        return counts

    def resume(self, sequence: Sequence) -> None:
        keys = sequence.page_keys
        needed = range(self._oldest_needed(sequence), len(keys))
        sequence.window_pages = {index: self._blocks.share(keys[index]) for index in needed}

    def prepare(self, sequence: Sequence, stop: int) -> None:
        for index in range(sequence.num_computed_tokens // self._page_size, ceil(stop / self._page_size)):
            if index not in sequence.window_pages:
                sequence.window_pages[index] = self._blocks.take()

    def publish(self, sequence: Sequence, index: int) -> None:
        self._blocks.publish(sequence.window_pages[index], sequence.page_keys[index])

    def trim(self, sequence: Sequence) -> None:
        """Frees the pages behind the window, and pages that hold only draft tokens."""
        needed = range(self._oldest_needed(sequence), ceil(sequence.num_computed_tokens / self._page_size))
        for index in [index for index in sequence.window_pages if index not in needed]:
            self._blocks.release(sequence.window_pages.pop(index))
            if index >= needed.stop:
                sequence.unverified_token_ids = ()

    def release(self, sequence: Sequence) -> None:
        while sequence.window_pages:
            self._blocks.release(sequence.window_pages.popitem()[1])
        self._unreserved += self._reserved.pop(sequence, 0)

    def _oldest_needed(self, sequence: Sequence) -> int:
        # Measured from the start of the page being written, since the sequence may be rewound that far.
        return max(0, sequence.num_computed_tokens // self._page_size - self._pages_behind)

    def _missing(self, sequence: Sequence, pages: int) -> int:
        return max(0, min(pages, self._quota) - self._reserved.get(sequence, 0))
