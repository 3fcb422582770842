"""The chat request that asks a model about one window."""

import json
import secrets

from pydantic import PrivateAttr

from deployments.dialect.sketch import sketch
from deployments.extraction.outline import Outline
from deployments.extraction.windows import Window
from deployments.sources.passages import Passage
from deployments.wire.chat import ChatMessage, ChatRequest
from deployments.wire.documents import image_url
from deployments.wire.extraction import ExtractionRequest
from deployments.wire.sharing import SharingFields

_TASK = (
    "Extract data from the text that the user gives, which may be only a part of a document. "
    "Use only what it states. Write null for a value that it does not give, "
    "and [] for a list of which it has no item."
)
_REMINDER = "Extract every item of each list, in order, from the first to the last."
"""Follows the window's text. Without it, a small model often stops after one row."""
_MIN_BUDGET = 1024


class WindowRequest(ChatRequest):
    _passages: list[Passage] = PrivateAttr(default_factory=list)

    def passages(self, prompt: int = 0) -> list[Passage]:
        return self._passages


class WindowRequests:
    """Builds each window's request. The window comes last, so that the prefix cache holds all the rest."""

    def __init__(self, request: ExtractionRequest, outline: Outline) -> None:
        self.group_id = secrets.token_hex(8)
        self._reminder = _REMINDER if outline.has_table else ""
        schema = outline.window_schema
        form = sketch(schema) or json.dumps(schema, ensure_ascii=False)
        system = "\n\n".join(
            filter(None, (_TASK, request.instructions, f"Answer with JSON of this form:\n{form}"))
        )
        messages = [{"role": "system", "content": system}]
        for example in request.examples:
            answer = json.dumps(outline.as_asked(example.value), ensure_ascii=False)
            messages += [{"role": "user", "content": example.text}, {"role": "assistant", "content": answer}]
        own = {"model": request.model, "messages": messages, "guided_json": schema, "schema_in_prompt": False}
        own |= {
            "temperature": request.temperature,
            "max_tokens": request.max_tokens,
            "reasoning_effort": "none",
            "fields": True,
        }
        own |= {"on_max_tokens": "close", "on_repetition": "close"}
        self._opening = WindowRequest.parse(request.model_dump(include=set(SharingFields.model_fields)) | own)

    def about(self, window: Window) -> WindowRequest:
        content = [{"type": "image_url", "image_url": image_url(scan)}] if (scan := window.scan) else []
        if text := "\n\n".join(filter(None, (window.text, self._reminder))):
            content.append({"type": "text", "text": text})
        message = ChatMessage.model_validate({"role": "user", "content": content})
        # With its keys, a row takes about a token for each character that it has in the text.
        budget = self._opening.max_tokens or _MIN_BUDGET + 2 * len(window.text)
        update = {"messages": [*self._opening.messages, message], "max_tokens": budget}
        request = self._opening.model_copy(update=update)
        request._passages = window.passages
        return request
