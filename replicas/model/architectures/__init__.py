"""Model definitions: transformers' code with our layers swapped in, and a fused path for Llama."""
