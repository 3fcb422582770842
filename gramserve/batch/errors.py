"""What stops a batch job."""


class BatchError(Exception):
    """Its message names the cause, and what to do."""
