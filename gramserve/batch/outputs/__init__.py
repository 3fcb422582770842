"""Writes labelled rows as JSON Lines, or as a flat table for people."""
