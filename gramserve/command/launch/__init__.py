"""Starts Ray, deploys the application, watches it and stops it."""
