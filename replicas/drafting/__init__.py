"""Guesses at an answer's next tokens, which one step verifies together."""
