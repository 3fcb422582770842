"""The wire format of /v1/chat/completions."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from deployments.errors import bad_request
from deployments.wire.body import Json
from deployments.wire.fields import WireObject
from deployments.wire.generation import MAX_TOP_LOGPROBS, GenerationFields
from deployments.wire.reply import Piece, Reply
from replicas.dialect.message import Message
from replicas.events import TokenLogprob

MAX_MESSAGES = 4096


class TextPart(WireObject):
    type: Literal["text"]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _text_only(cls, part: Any) -> Any:
        if isinstance(part, dict) and part.get("type", "text") != "text":
            raise ValueError(f"Only text parts are supported, not {part['type']!r:.100}")
        return part


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ChatMessage(WireObject):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        list[TextPart], BeforeValidator(_as_parts, json_schema_input_type=str | list[TextPart])
    ] = Field(default=[])
    name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _text_only(cls, message: Any) -> Any:
        if isinstance(message, dict):
            if message.get("role") in ("tool", "function"):
                raise ValueError("Tool results are not supported")
            for key in "tool_calls", "function_call", "audio":
                if message.get(key):
                    raise ValueError(f"`{key}` is not supported")
        return message

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError("`content` is required")
        return self

    def for_template(self) -> Message:
        role = "system" if self.role == "developer" else self.role
        return Message(role, "\n".join(part.text for part in self.content), self.name)


class ChatRequest(GenerationFields):
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    chat_template_kwargs: dict[str, Any] = Field(default={})
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=MAX_TOP_LOGPROBS)

    @model_validator(mode="after")
    def _alternatives_need_logprobs(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise bad_request("`top_logprobs` needs `logprobs` to be true.", "top_logprobs")
        return self

    @property
    def logprob_alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _opening_chunks(self) -> list[Json]:
        # The OpenAI SDK files choices in the order in which they first appear, whatever their index.
        return [
            self._chunk(index, Piece(), {"delta": {"role": "assistant", "content": ""}})
            for index in range(self._choice_count)
        ]

    def _whole_fields(self, piece: Piece) -> Json:
        return {"message": {"role": "assistant", "content": piece.text, "refusal": None}}

    def _chunk_fields(self, piece: Piece) -> Json:
        # The status is in the delta too, since that is the part of a chunk that the OpenAI SDK keeps.
        return {"delta": {"content": piece.text, **piece.status}}

    def _logprobs(self, index: int, tokens: list[TokenLogprob]) -> Json:
        content = [
            {**_entry(token), "top_logprobs": list(map(_entry, token.alternatives))} for token in tokens
        ]
        return {"content": content, "refusal": None}


def _entry(token: TokenLogprob) -> Json:
    return {
        "token": token.token.decode(errors="replace"),
        "logprob": token.logprob,
        "bytes": list(token.token),
    }
