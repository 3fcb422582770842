"""One turn of a chat, whichever wire format it came in."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str
    name: str | None = None
