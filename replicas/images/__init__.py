"""Image inputs: checking and decoding their files, and transformers' processor."""
