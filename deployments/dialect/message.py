"""The turns of a chat and its tools, whichever wire format they came in."""

import re
import secrets
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

IMAGE_MARK = f"\ufffc{secrets.token_hex(8)}\ufffc"
"""Keeps an image's place in a message's content as turns are joined and added to. No caller can type it."""
FILE_MARK = f"\ufffc{secrets.token_hex(8)}\ufffc"
"""Keeps a document's place likewise, until it has been read."""
_IMAGE_MARKS = re.compile(f"(?:{IMAGE_MARK})+")

ChatEnd = Literal["new_turn", "open_turn", "closed_turn"]
"""Where a prompt stops: at the start of the assistant's answer, or inside or after the chat's last turn."""


class ImageUrl(NamedTuple):
    url: str
    may_shrink: bool = True


class DocumentFile(NamedTuple):
    """It has a `url`, or else is `text`."""

    url: str = ""
    text: str = ""
    name: str = ""
    context: str = ""
    """What the model is told about it. No quote comes from this, or from the name."""
    is_cited: bool = False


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
    image_urls: tuple[ImageUrl, ...] = ()
    files: tuple[DocumentFile, ...] = ()
    """One of these for each of their marks."""

    @property
    def text(self) -> str:
        """Its text parts, joined by newlines."""
        return "\n".join(filter(None, _IMAGE_MARKS.split(self.content)))


@dataclass(frozen=True)
class Function:
    """A tool, as the model is shown it."""

    name: str
    description: str
    parameters: Any
