"""The errors that only the client raises."""


class ClosedEarlyError(Exception):
    """The answer was closed early or substituted: it is valid, but not what the model meant to write."""

    def __init__(self, status: str, text: str) -> None:
        super().__init__(status, text)
        self.status = status
        self.text = text

    def __str__(self) -> str:
        return f"The answer is marked {self.status}. Raise max_tokens, or pass allow_closed_early=True."


class CalibrationError(ValueError):
    """A calibration cannot be read, or was made for another model, schema or prompt."""
