"""Finds what a template leaves out of a prompt.

Templates trim, quote and cut a text, so it cannot be looked for as it is. Each gets a tag to look for.
"""

import re
import secrets
from collections.abc import Sequence
from dataclasses import replace

from deployments.dialect.message import Function, Message

_SECRET = secrets.token_hex(8)
_TAG = re.compile(rf"_{_SECRET}_\d+_")


class TracedChat:
    def __init__(self, messages: Sequence[Message], tools: Sequence[Function]) -> None:
        self._tagged: dict[str, str] = {}
        self.messages = [self._message(message) for message in messages]
        self.tools = [
            replace(tool, description=self._tag(tool.description, f"the tool {tool.name}")) for tool in tools
        ]

    def first_missing(self, prompt: str) -> str | None:
        """Names a message, a call or a tool that `prompt` lacks."""
        found = set(_TAG.findall(prompt))
        return next((what for tag, what in self._tagged.items() if tag not in found), None)

    def _message(self, message: Message) -> Message:
        text = message.content
        if text.strip():
            text = self._tag(text, f"the {message.role} message that starts {message.text[:40]!r}")
        calls = (replace(c, name=self._tag(c.name, f"a call of {c.name:.128}")) for c in message.calls)
        return replace(message, content=text, calls=tuple(calls))

    def _tag(self, text: str, what: str) -> str:
        """Appends the tag, since templates strip an old thought from the start of a turn."""
        tag = f"_{_SECRET}_{len(self._tagged)}_"
        self._tagged[tag] = what
        return text + tag


def without_tags(prompt: str) -> str:
    return _TAG.sub("", prompt)
