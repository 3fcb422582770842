"""Runs gramserve on a local multi-node Ray cluster, under faults, overload and hostile requests."""
