"""A model's vocabulary, as constraints see it."""
