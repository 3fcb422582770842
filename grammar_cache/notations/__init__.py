"""Readers for the notations in which callers write grammars."""
