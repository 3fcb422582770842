"""Which tokens each step feeds, and where their keys and values live. Plain Python: no tensors."""
