"""The APIs' wire formats: request bodies in, reply dicts out. Nothing here knows Ray or FastAPI."""
