"""Tensor parallelism: one model in several processes, which all run every step."""
