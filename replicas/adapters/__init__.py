"""LoRA adapters: their files, the cache of them, and what they add to a linear layer."""
