"""The replies of /v1/messages: a list of content blocks, and the typed events that build it up."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic_core import from_json

from deployments.wire.blocks import Block, BlockReply, Extras
from deployments.wire.body import Json
from deployments.wire.citations import Citations
from grammar_cache.request_errors import GramserveError
from replicas.events import Arguments, Content, Delta, Event, Finish, Thinking

_DELTAS = {
    Thinking: ("thinking_delta", "thinking"),
    Content: ("text_delta", "text"),
    Arguments: ("input_json_delta", "partial_json"),
}
_MAX_UNUSED_TOKENS = 16
"""An answer closed for its budget leaves at most this many tokens unused.

One closed for a loop leaves more.
"""
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


@dataclass
class _Block(Block):
    name: str
    citations: list[Json] = field(default_factory=list)

    def to_json(self) -> Json:
        if self.kind is Thinking:
            return {"type": "thinking", "thinking": self.text, "signature": ""}
        if self.kind is Content:
            return {"type": "text", "text": self.text} | (
                {"citations": self.citations} if self.citations else {}
            )
        arguments = from_json(self.text or "{}", allow_partial=True)  # `truncate` may have cut the JSON
        return {"type": "tool_use", "id": self.call_id, "name": self.name, "input": arguments}


class MessageReply(BlockReply[_Block]):
    id_prefix = "msg_"

    def __init__(
        self, request_id: str, model: str, prompt_tokens: int, extras: Extras, citations: Citations | None
    ) -> None:
        super().__init__(request_id, prompt_tokens, extras)
        self._model = model
        self._citations = citations
        self.context_left: int | None = None
        """The answer's budget, if the model's context made that less than `max_tokens`."""

    def _whole(self, events: list[Event]) -> Json:
        start, *_, end, _ = self.chunks(events)
        content = [block.to_json() for block in self._blocks]
        return {**start["message"], **end["delta"], "content": content, "usage": end["usage"]}

    def _new_block(self, kind: type[Delta], tool: str) -> _Block:
        return _Block(kind, tool)

    def _begin(self) -> Iterator[Json]:
        yield {"type": "message_start", "message": self._empty_message()}

    def _open(self) -> Iterator[Json]:
        yield self._block_event("start", content_block=self._blocks[-1].to_json())

    def _write(self, piece: Delta) -> Iterator[Json]:
        self._blocks[-1].text += piece.text
        kind, key = _DELTAS[type(piece)]
        yield self._block_event("delta", delta={"type": kind, key: piece.text})

    def _close(self) -> Iterator[Json]:
        if self._citations and (block := self._blocks[-1]).kind is Content:
            block.citations = self._citations.of(block.text)
            for citation in block.citations:
                yield self._block_event("delta", delta={"type": "citations_delta", "citation": citation})
        yield self._block_event("stop")

    def _finish(self, finish: Finish) -> Iterator[Json]:
        sequence = finish.stopped_by if isinstance(finish.stopped_by, str) else None
        if finish.reason == "length":
            is_full = (
                self.context_left is not None
                and finish.completion_tokens + _MAX_UNUSED_TOKENS >= self.context_left
            )
            reason = "model_context_window_exceeded" if is_full else "max_tokens"
        elif sequence:
            reason = "stop_sequence"
        else:
            has_whole_call = self._blocks[-1].kind is Arguments and finish.constraint_status != "truncated"
            reason = "tool_use" if has_whole_call else "end_turn"
        delta = {"stop_reason": reason, "stop_sequence": sequence, **self._extras.at(finish)}
        usage = {
            "input_tokens": self._prompt_tokens - finish.cached_prompt_tokens,
            "cache_read_input_tokens": finish.cached_prompt_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": finish.completion_tokens,
        }
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}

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
