"""Speculative decoding without a draft model: guesses from the grammar and from the prompt."""
