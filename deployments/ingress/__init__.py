"""The ingress: validates a request, prepares it for a model, and formats the reply."""
