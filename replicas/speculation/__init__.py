"""Speculative decoding without a draft model: guesses from the grammar, the prompt and earlier answers."""
