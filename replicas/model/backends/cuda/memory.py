"""How much of a GPU's free memory the KV cache can take."""

from typing import NamedTuple

from replicas.settings import EngineSettings

# For kernels that are loaded later, the graphs themselves and the allocator's rounding.
_OVERHEAD = 1 << 30
# What CUDA itself takes for each process, which torch does not count.
_CONTEXT = 1 << 29
# For the vision tower's activations, which the warm-up cannot measure without an image.
_VISION = 2 << 30


class Memory(NamedTuple):
    total: int
    free: int
    held: int
    """The bytes that torch has reserved in this process."""

    def free_within(self, share: float) -> int:
        """`share` is of the GPU's total, so it does not matter which of the GPU's models starts first."""
        return min(self.free, int(share * self.total) - self.held - _CONTEXT)


def kv_cache_budget(memory: Memory, step_bytes: int, settings: EngineSettings) -> int:
    """`memory` is read after loading the weights, and `step_bytes` is the largest step's measured peak.

    That peak is reserved twice, since CUDA graphs do not share their memory with eager steps.
    """
    reserve = _OVERHEAD + 2 * step_bytes + settings.adapter_bytes + _VISION * settings.takes_images
    return max(0, memory.free_within(settings.gpu_share or 1) - reserve)
