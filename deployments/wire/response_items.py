"""The replies of /v1/responses: a list of output items, and the typed events that build it up."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from pydantic_core import from_json

from deployments.wire.blocks import Block, BlockReply, Extras
from deployments.wire.body import Json
from deployments.wire.reply import logprob_entries
from deployments.wire.response_tools import InputReader, ResponseFunction
from replicas.events import Arguments, Content, Delta, Event, Finish, Thinking

_TEXT_EVENTS = {Thinking: "reasoning_text", Content: "output_text", Arguments: "function_call_arguments"}
_ID_PREFIXES = {Thinking: "rs", Content: "msg", Arguments: "fc"}


@dataclass
class _Item(Block):
    function: ResponseFunction | None
    status: str = "in_progress"
    logprobs: list[Json] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.input_reader = InputReader() if self.function and self.function.format else None
        """Set only for a call of a custom tool."""
        self.id = f"{'ctc' if self.input_reader else _ID_PREFIXES[self.kind]}_{uuid.uuid4().hex}"

    @property
    def text_event(self) -> str:
        return "custom_tool_call_input" if self.input_reader else _TEXT_EVENTS[self.kind]

    @property
    def part(self) -> Json:
        extras = {"annotations": [], "logprobs": [*self.logprobs]} if self.kind is Content else {}
        return {"type": _TEXT_EVENTS[self.kind], "text": self.text, **extras}

    def to_json(self) -> Json:
        common = {"id": self.id, "status": self.status}
        content = [] if self.status == "in_progress" else [self.part]
        if self.kind is Thinking:
            return {"type": "reasoning", **common, "summary": [], "content": content}
        if self.function is None:
            return {"type": "message", **common, "role": "assistant", "content": content}
        call = {**common, "call_id": self.call_id, "name": self.function.own_name}
        call |= {"namespace": self.function.namespace} if self.function.namespace else {}
        if self.function.is_tool_search:
            arguments = from_json(self.text or "{}", allow_partial=True)
            return {
                "type": "tool_search_call",
                **common,
                "call_id": self.call_id,
                "execution": "client",
                "arguments": arguments,
            }
        if self.input_reader:
            return {"type": "custom_tool_call", **call, "input": self.text}
        return {"type": "function_call", **call, "arguments": self.text}


class ResponseReply(BlockReply[_Item]):
    id_prefix = "resp_"

    def __init__(
        self,
        request_id: str,
        echoed: Json,
        prompt_tokens: int,
        extras: Extras,
        functions: Mapping[str, ResponseFunction],
    ) -> None:
        """`echoed` is what a response repeats of its request."""
        super().__init__(request_id, prompt_tokens, extras)
        self._echoed = echoed
        self._functions = functions
        self._sequence_numbers = count()

    def _whole(self, events: list[Event]) -> Json:
        response: Json = self.chunks(events)[-1]["response"]
        return response

    def _new_block(self, kind: type[Delta], tool: str) -> _Item:
        return _Item(kind, self._functions[tool] if kind is Arguments else None)

    def _begin(self) -> Iterator[Json]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress"))

    def _write(self, piece: Delta) -> Iterator[Json]:
        item, logprobs = self._blocks[-1], logprob_entries(piece.logprobs)
        if text := item.input_reader.feed(piece.text) if item.input_reader else piece.text:
            item.text += text
            item.logprobs += logprobs
            if not (item.function and item.function.is_tool_search):
                yield self._text_event("delta", logprobs, delta=text)

    def _finish(self, finish: Finish) -> Iterator[Json]:
        is_cut = finish.reason == "length" or finish.constraint_status == "truncated"
        status = "incomplete" if is_cut else "completed"
        response = self._response(status) | {"usage": usage(self._prompt_tokens, finish)}
        if finish.reason == "length":
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._event(status, response=response | self._extras.at(finish))

    def _open(self) -> Iterator[Json]:
        item = self._blocks[-1]
        yield self._item_event("output_item.added", item=item.to_json())
        if item.kind is not Arguments:
            yield self._item_event("content_part.added", item_id=item.id, content_index=0, part=item.part)

    def _close(self) -> Iterator[Json]:
        item = self._blocks[-1]
        item.status = "incomplete" if item.is_cut else "completed"
        if item.input_reader:
            yield self._text_event("done", [], input=item.text)
        elif item.function and not item.function.is_tool_search:
            yield self._text_event("done", [], name=item.function.own_name, arguments=item.text)
        elif not item.function:
            yield self._text_event("done", item.logprobs, text=item.text)
            yield self._item_event("content_part.done", item_id=item.id, content_index=0, part=item.part)
        yield self._item_event("output_item.done", item=item.to_json())

    def _text_event(self, stage: str, logprobs: list[Json], **fields: object) -> Json:
        item = self._blocks[-1]
        fields |= {} if item.kind is Arguments else {"content_index": 0}
        fields |= {"logprobs": logprobs} if item.kind is Content else {}
        return self._item_event(f"{item.text_event}.{stage}", item_id=item.id, **fields)

    def _item_event(self, event_name: str, /, **fields: object) -> Json:
        return self._event(event_name, output_index=len(self._blocks) - 1, **fields)

    def _event(self, event_name: str, /, **fields: object) -> Json:
        return {"type": f"response.{event_name}", "sequence_number": next(self._sequence_numbers), **fields}

    def _response(self, status: str) -> Json:
        return {
            "id": self.id,
            "object": "response",
            "created_at": self._created,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [item.to_json() for item in self._blocks],
            "store": False,
            "usage": None,
            **self._echoed,
        }


def usage(input_tokens: int, finish: Finish) -> Json:
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": finish.cached_prompt_tokens, "cache_write_tokens": 0},
        "output_tokens": finish.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": finish.thinking_tokens},
        "total_tokens": input_tokens + finish.completion_tokens,
    }
