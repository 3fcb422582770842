"""The client under its first name."""

from gramserve import Assessed, Client, ClosedEarlyError, Quote

__all__ = ["Assessed", "Client", "ClosedEarlyError", "Quote"]
