"""OpenAI's wire formats: request bodies in, reply dicts out. Nothing here knows Ray or FastAPI."""
