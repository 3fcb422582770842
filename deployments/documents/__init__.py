"""Reads a file into pages, each with its text and the position of each word."""
