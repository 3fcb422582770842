"""Runs gramserve on a multi-node Ray cluster on this machine, and treats it badly."""
