"""The turns of a chat and its tools, whichever wire format they came in."""

from dataclasses import dataclass
from typing import Any, Literal

ChatEnd = Literal["new_turn", "open_turn", "closed_turn"]
"""Where a prompt stops: at the start of the assistant's answer, or inside or after the chat's last turn."""


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Any
    """Parsed, unless the caller's text is not JSON."""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    name: str | None = None
    reasoning: str | None = None
    calls: tuple[Call, ...] = ()
    call_id: str | None = None
    """The call that a tool's turn answers."""


@dataclass(frozen=True)
class Function:
    """A tool, as the model is shown it."""

    name: str
    description: str
    parameters: Any
