"""Language models that answer inside a JSON Schema, regex, grammar or tool signature.

The client imports neither `deployments` nor `replicas`, since a user's own folders may have those names.
"""

from grammar_cache.request_errors import GramserveError
from gramserve.client.client import Assessed, Client, Extracted, Partial, Quote
from gramserve.errors import CalibrationError, ClosedEarlyError

__all__ = [
    "Assessed",
    "CalibrationError",
    "Client",
    "ClosedEarlyError",
    "Extracted",
    "GramserveError",
    "Partial",
    "Quote",
]
