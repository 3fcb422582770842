"""Sends requests to a server, for the client and the batch job: connections, retries and concurrency."""
