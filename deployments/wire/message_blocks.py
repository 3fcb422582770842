"""The replies of /v1/messages: a list of content blocks, and the typed events that build it up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pydantic_core import from_json

from deployments.errors import GramserveError
from deployments.wire.body import Json
from deployments.wire.extras import Extras
from deployments.wire.reply import Reply
from replicas.dialect.call_ids import new_call_id
from replicas.events import Arguments, CallStart, Content, Delta, Event, Finish, Thinking

_DELTAS = {
    Thinking: ("thinking_delta", "thinking"),
    Content: ("text_delta", "text"),
    Arguments: ("input_json_delta", "partial_json"),
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


@dataclass
class _Block:
    kind: type[Delta]
    name: str = ""
    text: str = ""
    call_id: str = field(default_factory=new_call_id)

    def worded(self) -> Json:
        if self.kind is Thinking:
            return {"type": "thinking", "thinking": self.text, "signature": ""}
        if self.kind is Content:
            return {"type": "text", "text": self.text}
        arguments = from_json(self.text or "{}", allow_partial=True)  # the caller may have asked for a cut
        return {"type": "tool_use", "id": self.call_id, "name": self.name, "input": arguments}


class MessageReply(Reply):
    id_prefix = "msg_"

    def __init__(self, request_id: str, model: str, prompt_tokens: int, extras: Extras) -> None:
        super().__init__(request_id)
        self._model = model
        self._prompt_tokens = prompt_tokens
        self._extras = extras
        self._blocks: list[_Block] = []

    def whole(self, events: Iterable[Event]) -> Json:
        start, *_, end, _ = self.chunks(events)
        content = [block.worded() for block in self._blocks]
        return {**start["message"], **end["delta"], "content": content, "usage": end["usage"]}

    def chunks(self, events: Iterable[Event]) -> list[Json]:
        chunks = [] if self._opened else [{"type": "message_start", "message": self._empty_message()}]
        self._opened = True
        for event in events:
            chunks += self._finish(event) if isinstance(event, Finish) else self._add(event)
        return chunks

    def _add(self, piece: Delta) -> Iterator[Json]:
        self._extras.add(piece)
        if isinstance(piece, CallStart):
            yield from self._open(_Block(Arguments, piece.text))
        elif piece.text:
            if not self._blocks or self._blocks[-1].kind is not type(piece):
                yield from self._open(_Block(type(piece)))
            self._blocks[-1].text += piece.text
            kind, key = _DELTAS[type(piece)]
            yield self._block_event("delta", delta={"type": kind, key: piece.text})

    def _finish(self, finish: Finish) -> Iterator[Json]:
        if not self._blocks or self._blocks[-1].kind is Thinking:
            yield from self._open(_Block(Content))
        yield self._block_event("stop")
        sequence = finish.stopped_by if isinstance(finish.stopped_by, str) else None
        if finish.reason == "length":
            reason = "max_tokens"
        elif sequence:
            reason = "stop_sequence"
        else:
            reason = "tool_use" if self._blocks[-1].kind is Arguments else "end_turn"
        delta = {"stop_reason": reason, "stop_sequence": sequence, **self._extras.at(finish)}
        usage = {
            "input_tokens": self._prompt_tokens - finish.cached_prompt_tokens,
            "cache_read_input_tokens": finish.cached_prompt_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": finish.completion_tokens,
        }
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}

    def _open(self, block: _Block) -> Iterator[Json]:
        if self._blocks:
            yield self._block_event("stop")
        self._blocks.append(block)
        yield self._block_event("start", content_block=block.worded())

    def _block_event(self, stage: str, **fields: object) -> Json:
        return {"type": f"content_block_{stage}", "index": len(self._blocks) - 1, **fields}

    def _empty_message(self) -> Json:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": self._prompt_tokens, "output_tokens": 0},
        }


def message_error(error: GramserveError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    return {"type": "error", "error": error.body["error"] | {"type": kind}}
