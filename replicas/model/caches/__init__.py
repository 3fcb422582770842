"""The KV cache and the recurrent state, and how they share a memory budget."""
