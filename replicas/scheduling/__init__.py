"""The scheduler and the KV cache's page accounting. Plain Python and numpy: no tensors."""
