"""Finds values in a request's text: the values that `x-quote` allows, and the source of an answer's value."""
