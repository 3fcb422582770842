"""Fills a schema from documents of any length: reads windows concurrently, and merges their answers."""
