"""How to talk to a model: its chat template and its tokenizer. No tensors."""
