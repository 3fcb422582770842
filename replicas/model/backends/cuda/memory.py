"""How much of a GPU's free memory the KV cache can take.

Graphs hold the cache's address, so it must exist before they do. What they will need is therefore reckoned,
generously, rather than measured.
"""

from transformers import PreTrainedConfig

from replicas.sampling.sampler import sampling_bytes

# For cuBLAS's workspaces, loaded kernels, the graphs themselves and the allocator's rounding.
_OVERHEAD = 1 << 30
_FLOAT = 4
# Logits in the model's dtype and in float32, for graphed steps and for the others.
_COPIES_OF_LOGITS = 4


def room_for_cache(free: int, config: PreTrainedConfig, max_step_tokens: int) -> int:
    """`free` is in bytes, with the weights in place."""
    config = config.get_text_config()
    logits = _COPIES_OF_LOGITS * max_step_tokens * config.vocab_size * _FLOAT
    sampling = sampling_bytes(max_step_tokens, config.vocab_size)
    experts = getattr(config, "num_experts_per_tok", None) or 1
    mlp_size = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    # One layer's activations are alive at a time. Graphs keep theirs apart from those of other steps.
    activations = 2 * max_step_tokens * experts * (3 * mlp_size + 16 * config.hidden_size) * _FLOAT
    return max(0, int(free - _OVERHEAD - logits - sampling - activations))
