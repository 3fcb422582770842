"""What chat, Responses and Messages requests share: turns of text, tools, and a bound on thinking."""

import sys
from abc import abstractmethod
from contextlib import suppress
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from deployments.dialect.message import Call, ChatEnd, DocumentFile, Message
from deployments.sources.passages import PageOf, Passage
from deployments.wire.body import Json, parse_nested_json
from deployments.wire.documents import DocumentFields
from deployments.wire.generation import MAX_TOP_LOGPROBS, GenerationFields
from deployments.wire.parts import ASSISTANTS_PARTS, MessageParts, attachments, joined
from deployments.wire.tools import ToolFields
from deployments.wire.validation import WireObject
from grammar_cache.request_errors import GramserveError, bad_request

MAX_MESSAGES = 4096

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_TOKENS_BY_EFFORT = {"none": 0, "minimal": 64, "low": 512, "medium": 2048, "high": 8192}


class MessageFields(WireObject):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: MessageParts = Field(default=[])

    @model_validator(mode="after")
    def _parts_fit_its_role(self) -> Self:
        for part in self.content:
            if part.type in ASSISTANTS_PARTS and self.role != "assistant":
                raise ValueError(f"Only the assistant has `{part.type}` parts")
            if part.type in ("image", "document") and self.role not in ("user", "tool"):
                raise ValueError(f"Only the user and tools have {part.type}s")
        return self

    def turn(self) -> Message:
        said = joined([part for part in self.content if part.type != "thinking"])
        thought = joined([part for part in self.content if part.type == "thinking"])
        role = "system" if self.role == "developer" else self.role
        return Message(role, said, reasoning=thought or None, **attachments(self.content))


class PastCall(WireObject):
    name: str
    arguments: str | dict[str, Any] = ""

    def as_call(self, call_id: str) -> Call:
        arguments: Any = self.arguments or {}
        if isinstance(arguments, str):
            with suppress(GramserveError):
                arguments = parse_nested_json(arguments, "arguments")
        return Call(call_id, self.name, arguments)


class Reasoning(WireObject):
    effort: Effort | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_no_other_bound(cls, reasoning: Any) -> Any:
        if isinstance(reasoning, dict) and (reasoning.get("enabled") is False or reasoning.get("max_tokens")):
            raise ValueError("Bound the thought with `effort`, or with `thinking_token_budget`")
        return reasoning


class ConversationFields(GenerationFields, ToolFields, DocumentFields):
    turns_field: ClassVar[str]
    stored_state_fields: ClassVar[tuple[str, ...]] = ()

    chat_template_kwargs: dict[str, Any] = Field(default={})
    top_logprobs: int = Field(default=0, ge=0, le=MAX_TOP_LOGPROBS)
    reasoning_effort: Effort | None = None
    reasoning: Reasoning = Reasoning()
    thinking_token_budget: int | None = Field(default=None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _is_stateless(cls, body: Json) -> Json:
        for name in filter(body.get, cls.stored_state_fields):
            remedy = f"Send the whole conversation in `{cls.turns_field}`"
            message = f"`{name}` is not supported: nothing is stored. {remedy}."
            raise bad_request(message, name, "unsupported_parameter")
        return body

    @abstractmethod
    def turns_by_message(self) -> dict[int, list[Message]]:
        """The turns of each message, by the message index that a source reports."""

    def files(self) -> list[tuple[int, DocumentFile]]:
        """Each document with its message's index."""
        messages = self.turns_by_message().items()
        return [(index, file) for index, turns in messages for turn in turns for file in turn.files]

    def passages(self, prompt: int = 0) -> list[Passage]:
        """If there are documents, only their pages are passages: the messages then only give instructions."""
        if not self._documents:
            messages = self.turns_by_message().items()
            return [
                Passage(i, turns[0].role, "\n".join(turn.text for turn in turns)) for i, turns in messages
            ]
        return [
            Passage(message, "user", page.text, page=PageOf(self._documents[file], index, number))
            for index, (message, file) in enumerate(self.files())
            for number, page in enumerate(self._documents[file].pages, 1)
        ]

    def whole_text(self, prompt: int = 0) -> str | None:
        turns = self.turns()
        return None if any(turn.image_urls for turn in turns) else "\n".join(turn.text for turn in turns)

    @property
    def chat_end(self) -> ChatEnd:
        return "new_turn"

    @property
    def effort(self) -> Effort | None:
        return self.reasoning_effort or self.reasoning.effort

    @property
    def thinking_limit(self) -> int:
        """The most tokens that the caller lets a thought have."""
        if self.chat_template_kwargs.get("enable_thinking") is False:
            return 0
        budget = sys.maxsize if self.thinking_token_budget is None else self.thinking_token_budget
        return min(budget, _TOKENS_BY_EFFORT.get(self.effort or "max", budget))

    @property
    def expected_thought(self) -> int:
        """How many tokens of thought a default budget is sized for."""
        is_asked = self.effort or self.thinking_token_budget is not None
        return self.thinking_limit if is_asked else min(self.thinking_limit, _TOKENS_BY_EFFORT["medium"])

    @property
    def template_variables(self) -> dict[str, Any]:
        """Asking for some thinking, or for none, sets the template's own switch."""
        if self.effort or self.thinking_token_budget is not None:
            return {"enable_thinking": self.thinking_limit > 0, **self.chat_template_kwargs}
        return self.chat_template_kwargs
