"""The longest context that a model's config allows. Does not import torch."""

from typing import Any


def longest_context(text_config: Any) -> int | None:
    declared: int | None = getattr(text_config, "max_position_embeddings", None)
    rope = getattr(text_config, "rope_parameters", None) or {}
    if declared and rope.get("rope_type") == "yarn" and rope.get("factor"):
        # Qwen's users add YaRN to a config, and leave `max_position_embeddings` as it was.
        return max(declared, int(rope["factor"] * rope.get("original_max_position_embeddings", declared)))
    return declared
