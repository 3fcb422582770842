"""Steering an answer through its constraint, in the model replica."""
