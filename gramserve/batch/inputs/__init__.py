"""Reads the rows of a file or a folder, one at a time."""
