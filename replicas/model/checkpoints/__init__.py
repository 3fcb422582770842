"""Reads the files that a model comes in, quantised or not."""
