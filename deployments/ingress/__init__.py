"""The ingress: validates a request, prepares it for a model, and formats the reply.

A streamed request goes from `http.py` through `deployment.py` to `ServedModel.stream`, which calls a replica
through `deployments/model/client.py`. The request's `Reply` class, in `deployments/wire/`, turns the
replica's events into chunks, and `sse.py` writes them.
"""
