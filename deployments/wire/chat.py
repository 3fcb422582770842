"""The wire format of /v1/chat/completions."""

from collections import Counter
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from deployments.dialect.message import ChatEnd, Message, new_call_id
from deployments.wire.body import Json
from deployments.wire.choices import ChoicesReply, Piece
from deployments.wire.conversation import MAX_MESSAGES, ConversationFields, MessageFields, PastCall
from deployments.wire.reply import logprob_entries
from deployments.wire.validation import WireObject
from grammar_cache.request_errors import bad_request
from replicas.events import Finish, TokenLogprob


class ToolCall(WireObject):
    id: str
    type: Literal["function"] = "function"
    function: PastCall


class ChatMessage(MessageFields):
    name: str | None = None
    refusal: str = ""
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] = Field(default=[])
    tool_call_id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_supported(cls, message: Any) -> Any:
        for key in ("function_call", "audio") if isinstance(message, dict) else ():
            if message.get(key):
                raise ValueError(f"`{key}` is not supported")
        return message

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError("`content` is required")
        if self.role != "assistant" and self.tool_calls:
            raise ValueError("Only the assistant has `tool_calls`")
        if self.role == "tool" and self.tool_call_id is None:
            raise ValueError("`tool_call_id` is required")
        return self

    def turn(self) -> Message:
        turn = super().turn()
        return replace(
            turn,
            content="\n".join(filter(None, (turn.content, self.refusal))),
            name=self.name,
            reasoning=self.reasoning or self.reasoning_content or turn.reasoning,
            calls=tuple(call.function.as_call(call.id) for call in self.tool_calls),
            call_id=self.tool_call_id,
        )


class ChatRequest(ConversationFields):
    turns_field: ClassVar[str] = "messages"

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    logprobs: bool = False
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    """The answer goes on from the end of the last message."""

    @model_validator(mode="after")
    def _alternatives_need_logprobs(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise bad_request("`top_logprobs` needs `logprobs` to be true.", "top_logprobs")
        return self

    @model_validator(mode="after")
    def _ends_in_one_way(self) -> Self:
        param = "continue_final_message"
        if (
            self.continue_final_message
            and self.add_generation_prompt
            and "add_generation_prompt" in self.model_fields_set
        ):
            raise bad_request(f"`{param}` and `add_generation_prompt` cannot both be true.", param)
        if self.continue_final_message and self.messages[-1].tool_calls:
            raise bad_request(f"`{param}` cannot go on from a message with `tool_calls`.", param)
        return self

    @property
    def chat_end(self) -> ChatEnd:
        if self.continue_final_message:
            return "open_turn"
        return "new_turn" if self.add_generation_prompt else "closed_turn"

    def given_turns(self) -> list[Message]:
        return [message.turn() for message in self.messages]

    def turns_by_message(self) -> dict[int, list[Message]]:
        return {index: [turn] for index, turn in enumerate(self.given_turns())}

    @property
    def logprob_alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def reply(self, request_id: str, prompt_lengths: list[int]) -> "ChatReply":
        return ChatReply(self, request_id, prompt_lengths)


class ChatReply(ChoicesReply):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, request: ChatRequest, request_id: str, prompt_lengths: list[int]) -> None:
        super().__init__(request, request_id, prompt_lengths)
        self._named_its_tool = request.tool_choice.mode == "named"
        self._calls_begun: Counter[int] = Counter()

    def _opening_chunks(self) -> list[Json]:
        # Open every choice in order: the OpenAI SDK stores choices as they first appear, whatever their
        # index.
        return [
            self._chunk(index, Piece(), {"delta": {"role": "assistant", "content": ""}})
            for index in range(self._choice_count)
        ]

    def _whole_fields(self, index: int, piece: Piece) -> Json:
        message = {"role": "assistant", "content": piece.text, "refusal": None, **_thinking(piece)}
        if piece.calls:
            self._calls_begun[index] = len(piece.calls)
            calls = [_call(name, arguments) for name, arguments in piece.calls]
            message |= {"content": piece.text or None, "tool_calls": calls}
        return {"message": message}

    def _chunk_fields(self, index: int, piece: Piece) -> Json:
        calls = []
        for name, arguments in piece.calls:
            self._calls_begun[index] += name is not None
            call = {"function": {"arguments": arguments}} if name is None else _call(name, arguments)
            calls.append({"index": self._calls_begun[index] - 1, **call})
        # The status is in the delta too, since that is the part of a chunk that the OpenAI SDK keeps.
        delta = {"content": piece.text, **_thinking(piece), **piece.status}
        return {"delta": delta | {"content": piece.text or None, "tool_calls": calls} if calls else delta}

    def _finish_reason(self, finish: Finish) -> str:
        is_whole = finish.reason == "stop" and finish.constraint_status != "truncated"
        # As in OpenAI's API, the call of a tool that the request named is a plain stop.
        has_chosen_calls = self._calls_begun[finish.choice] and not self._named_its_tool
        return "tool_calls" if is_whole and has_chosen_calls else finish.reason

    def _logprobs(self, index: int, tokens: list[TokenLogprob]) -> Json:
        return {"content": logprob_entries(tokens), "refusal": None}


def _thinking(piece: Piece) -> Json:
    """Sends the thought twice: vLLM's clients read `reasoning`, and DeepSeek's read `reasoning_content`."""
    return {"reasoning": piece.thinking, "reasoning_content": piece.thinking} if piece.thinking else {}


def _call(name: str | None, arguments: str) -> Json:
    return {"id": new_call_id(), "type": "function", "function": {"name": name, "arguments": arguments}}
