"""Each value's confidence, origin and alternatives, and the scoring of given labels."""
