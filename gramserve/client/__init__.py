"""The typed Python client. Import its public names from `gramserve`."""
