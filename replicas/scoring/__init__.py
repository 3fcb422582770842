"""The probabilities of tokens that are given rather than drawn."""
