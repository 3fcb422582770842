"""LoRA adapters: finding and reading their files, and applying them to linear layers."""
