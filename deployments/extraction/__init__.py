"""Fills a schema from documents of any length: windows are read side by side, and their answers merged."""
