"""Sampling: from rows of logits to row records."""
