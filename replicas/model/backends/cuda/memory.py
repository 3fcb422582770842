"""How much of a GPU's free memory the KV cache can take."""

from typing import NamedTuple

from replicas.settings import EngineSettings

# For kernels that are loaded later, the graphs themselves and the allocator's rounding.
_OVERHEAD = 1 << 30
# What CUDA itself takes for each process, which torch does not count.
_CONTEXT = 1 << 29
# A vision tower's work follows the size of an image, which the warm-up does not have.
_VISION = 2 << 30


class Memory(NamedTuple):
    total: int
    free: int
    held: int
    """By this process's tensors."""

    def free_within(self, share: float) -> int:
        """A share is of the total, so it does not matter which of a GPU's models starts first."""
        return min(self.free, int(share * self.total) - self.held - _CONTEXT)


def room_for_cache(memory: Memory, step_bytes: int, settings: EngineSettings) -> int:
    """`memory` is read with the weights in place, and `step_bytes` is what the largest step was seen to take.

    That is kept twice, since graphs hold their memory apart from that of other steps.
    """
    reserve = _OVERHEAD + 2 * step_bytes + settings.adapter_bytes + _VISION * settings.takes_images
    return max(0, memory.free_within(settings.gpu_share or 1) - reserve)
