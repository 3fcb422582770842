"""Shows a model the schema that it must answer in. Masks enforce a schema's shape, but not its meaning."""

import json
from dataclasses import replace
from typing import Literal

from deployments.dialect.message import ChatEnd, Message
from deployments.dialect.sketch import sketch

_AS_SCHEMA = "Answer with JSON that follows this JSON Schema:\n{}"
_AS_SKETCH = "Answer with JSON of this form:\n{}"


def with_schema_hint(
    messages: list[Message],
    schema: str,
    description: str,
    how: bool | Literal["auto"],
    end: ChatEnd = "new_turn",
) -> list[Message]:
    """Adds the schema to the last user turn. Every template has user turns, and the prefix stays cached."""
    if not how:
        return messages
    if how == "auto":
        shown = (form := sketch(json.loads(schema))) and _AS_SKETCH.format(form)
    else:
        shown = _AS_SCHEMA.format(schema)
    if not (hint := "\n".join(filter(None, (description, shown)))):
        return messages
    last = max((i for i, message in enumerate(messages) if message.role == "user"), default=None)
    if last is None:
        # The answer may continue a final assistant turn.
        at = len(messages) - (messages[-1].role == "assistant")
        return [*messages[:at], Message("user", hint), *messages[at:]]
    said, is_open = messages[last].content, end == "open_turn" and last == len(messages) - 1
    hinted = replace(messages[last], content=f"{hint}\n\n{said}" if is_open else f"{said}\n\n{hint}")
    return [*messages[:last], hinted, *messages[last + 1 :]]
