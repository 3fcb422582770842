"""What a model computes. transformers defines it, and `fused` speeds up the commonest case."""
