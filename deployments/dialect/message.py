"""The turns of a chat and its tools, whichever wire format they came in."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from string import ascii_letters, digits
from typing import Any, Literal, NamedTuple

IMAGE_MARK = f"\ufffc{secrets.token_hex(8)}\ufffc"
"""An image's placeholder in a message's content. It survives joining turns, and no caller can guess it."""
FILE_MARK = f"\ufffc{secrets.token_hex(8)}\ufffc"
"""A document's placeholder in a message's content, until the document has been read."""
_IMAGE_MARKS = re.compile(f"(?:{IMAGE_MARK})+")

# Mistral's templates take only call ids of nine letters or digits. Other templates take any.
_CALL_ID_ALPHABET = ascii_letters + digits
_CALL_ID_LENGTH = 9

ChatEnd = Literal["new_turn", "open_turn", "closed_turn"]
"""Where a prompt stops: at the start of the assistant's answer, or inside or after the chat's last turn."""


class ImageUrl(NamedTuple):
    url: str
    may_shrink: bool = True


class DocumentFile(NamedTuple):
    """A document in a request, given either by `url` or as `text`."""

    url: str = ""
    text: str = ""
    name: str = ""
    context: str = ""
    """What the model is told about the document. Quotes never come from `context` or `name`."""
    is_cited: bool = False


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Any
    """The parsed arguments, or the caller's text if that is not JSON."""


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
    """`image_urls` and `files` have one entry for each `IMAGE_MARK` and `FILE_MARK` in `content`."""

    @property
    def text(self) -> str:
        """The message's text parts, joined by newlines."""
        return "\n".join(filter(None, _IMAGE_MARKS.split(self.content)))


@dataclass(frozen=True)
class Function:
    """A tool, as the model is shown it."""

    name: str
    description: str
    parameters: Any


def new_call_id() -> str:
    return "".join(secrets.choice(_CALL_ID_ALPHABET) for _ in range(_CALL_ID_LENGTH))


def as_call_id(given: str) -> str:
    """Replaces an id of another form, made by another server, with a deterministic substitute."""
    if len(given) == _CALL_ID_LENGTH and set(given) <= set(_CALL_ID_ALPHABET):
        return given
    return hashlib.sha256(given.encode()).hexdigest()[:_CALL_ID_LENGTH]
