"""Loads a model's config and tokenizer, and gives constraints its vocabulary as bytes."""
