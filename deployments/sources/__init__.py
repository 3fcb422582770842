"""Finds where each value of an answer stands in the request's text. Imports no wire format."""
