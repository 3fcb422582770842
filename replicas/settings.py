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
    """The speed-ups in use. They are switched off only to test and to measure them."""
    max_step_tokens: int = ON_A_CPU.max_step_tokens
    """The most tokens in one step. Longer prompts are fed in chunks, so other answers keep flowing."""
    step_timeout_s: float = 120
    """An engine that spends longer on one step is taken for stuck."""
    threads: int | None = None
    """The cores that it may use. None takes them all, and two engines that do so slow each other badly."""
    gpu_share: float = 0
    """How much of a GPU it was given, and must then use. With 0 it takes a whole one if torch sees any."""
    quantization: Quantization = "auto"
    """What weights are rounded to as they are loaded. "auto" is "none": rounding costs right answers."""
    takes_images: bool = False
    adapter_bytes: int = 0
    """The most that the loaded adapters take. A GPU keeps that much free."""
    constraint_cache_bytes: int = 256 << 20
    """For the constraints that the workers keep loaded, all together."""

    @property
    def max_logit_rows(self) -> int:
        """In one step. A row takes far more memory than a token of a prompt, so drafts stop here."""
        return min(self.max_step_tokens, max(_LOGIT_ROWS, self.max_batch_size))
