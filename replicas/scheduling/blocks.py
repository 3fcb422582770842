"""A reference-counted allocator for pages or snapshots. A free block stays cached until it is evicted."""

from collections import Counter, OrderedDict


class BlockAllocator:
    def __init__(self, count: int) -> None:
        self.count = count
        # A stack, so that memory that was touched before is used before fresh memory.
        self._blank = list(reversed(range(count)))
        # Unreferenced blocks that are still in the prefix cache, in eviction order.
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._holders: Counter[int] = Counter()
        self._block_by_key: dict[bytes, int] = {}
        self._key_by_block: dict[int, bytes] = {}

    def __contains__(self, key: bytes) -> bool:
        return key in self._block_by_key

    @property
    def available(self) -> int:
        return len(self._blank) + len(self._idle)

    def is_held(self, key: bytes) -> bool:
        return self._block_by_key[key] not in self._idle

    def take(self) -> int:
        """Allocates a block to write to, evicting a cached one if none is blank."""
        if self._blank:
            block = self._blank.pop()
        else:
            block, _ = self._idle.popitem(last=False)
            del self._block_by_key[self._key_by_block.pop(block)]
        self._holders[block] = 1
        return block

    def publish(self, block: int, key: bytes) -> None:
        """Adds the block to the prefix cache. Others may now share it, so it must not be written again."""
        if key not in self._block_by_key:
            self._block_by_key[key], self._key_by_block[block] = block, key

    def share(self, key: bytes) -> int:
        block = self._block_by_key[key]
        self._idle.pop(block, None)
        self._holders[block] += 1
        return block

    def release(self, block: int, evict_first: bool = False) -> None:
        self._holders[block] -= 1
        if self._holders[block]:
            return
        if block in self._key_by_block:
            self._idle[block] = None
            self._idle.move_to_end(block, last=not evict_first)
        else:
            self._blank.append(block)
