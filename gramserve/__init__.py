"""Language models that answer inside a JSON Schema, regex, grammar or tool signature.

The client imports none of the server's packages, whose names a user's own folders may have taken.
"""

from gramserve.client import Assessed, Client, Extracted, Partial, Quote
from gramserve.errors import CalibrationError, ClosedEarlyError, GramserveError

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
