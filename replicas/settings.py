"""How one engine is set up."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

DType = Literal["auto", "float32", "float16", "bfloat16"]
Quantization = Literal["auto", "none", "int8", "int4"]
QUANTIZED_BITS = {"int8": 8, "int4": 4}
Optimisation = Literal[
    "fusion", "jump_forward", "grammar_drafts", "prompt_lookup", "earlier_answers", "shared_prefill"
]


DRAFTS: frozenset[Optimisation] = frozenset({"grammar_drafts", "prompt_lookup", "earlier_answers"})
_LOGIT_ROWS = 512


class StepSize(NamedTuple):
    max_batch_size: int
    max_step_tokens: int


ON_A_CPU, ON_A_GPU = StepSize(32, 512), StepSize(512, 2048)


@dataclass(frozen=True)
class EngineSettings:
    model_id: str
    """A hub id, a folder or a GGUF file. In a deployment it is pinned."""
    max_model_len: int
    """The most tokens in a prompt and its answer together."""
    dtype: DType = "auto"
    kv_cache_bytes: int | None = None
    """None picks a size that suits the device."""
    max_batch_size: int = ON_A_CPU.max_batch_size
    """The most sequences that run at once. Each choice of a request is one sequence."""
    optimisations: frozenset[Optimisation] = frozenset(get_args(Optimisation))
    """The optimisations in use. Only tests and benchmarks switch any off."""
    max_step_tokens: int = ON_A_CPU.max_step_tokens
    """The most tokens in one step. Longer prompts are fed in chunks, so other answers keep flowing."""
    step_timeout_s: float = 120
    """An engine that spends longer on one step is treated as stuck."""
    threads: int | None = None
    """The cores that the engine may use. None means all, and two engines that do so slow each other badly."""
    gpu_share: float = 0
    """The share of a GPU that the engine was given and must use. With 0 it takes a whole GPU, if any."""
    quantization: Quantization = "auto"
    """What weights are rounded to as they are loaded. "auto" is "none": rounding costs right answers."""
    takes_images: bool = False
    adapter_bytes: int = 0
    """The memory budget for loaded adapters. On a GPU that much is kept free."""
    constraint_cache_bytes: int = 256 << 20
    """The memory budget for loaded constraints, over all workers."""

    @property
    def max_logit_rows(self) -> int:
        """The cap on one step's logit rows, and so on drafts: a row takes far more memory than a prompt
        token.
        """
        return min(self.max_step_tokens, max(_LOGIT_ROWS, self.max_batch_size))
