"""Validates a request, prepares it for a model, and words the reply."""
