"""Extraction from long documents."""
