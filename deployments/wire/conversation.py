"""What chat and Responses requests share: turns of text, tools, and a bound on thinking."""

import sys
from abc import abstractmethod
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from deployments.errors import GramserveError
from deployments.wire.body import parse_nested_json
from deployments.wire.fields import WireObject, or_string
from deployments.wire.generation import MAX_TOP_LOGPROBS, GenerationFields
from deployments.wire.tools import ToolFields
from replicas.dialect.message import Call, Message

MAX_MESSAGES = 4096

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_TOKENS_BY_EFFORT = {"none": 0, "minimal": 64, "low": 512, "medium": 2048, "high": 8192}
_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text")


class TextPart(WireObject):
    text: str

    @model_validator(mode="before")
    @classmethod
    def _text_only(cls, part: Any) -> Any:
        if isinstance(part, dict) and part.get("type", "text") not in _TEXT_PARTS:
            raise ValueError(f"Only text parts are supported, not {part['type']!r:.100}")
        return part


TextParts = Annotated[list[TextPart], or_string(list[TextPart], lambda text: {"text": text})]


def joined(parts: list[TextPart]) -> str:
    return "\n".join(part.text for part in parts)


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


class ConversationFields(GenerationFields, ToolFields):
    turns_field: ClassVar[str]

    chat_template_kwargs: dict[str, Any] = Field(default={})
    top_logprobs: int = Field(default=0, ge=0, le=MAX_TOP_LOGPROBS)
    reasoning_effort: Effort | None = None
    reasoning: Reasoning = Reasoning()
    thinking_token_budget: int | None = Field(default=None, ge=0)

    @abstractmethod
    def turns(self) -> list[Message]: ...

    @property
    def thinking_limit(self) -> int:
        """The most tokens that the caller lets a thought have."""
        if self.chat_template_kwargs.get("enable_thinking") is False:
            return 0
        budget = sys.maxsize if self.thinking_token_budget is None else self.thinking_token_budget
        return min(
            budget, _TOKENS_BY_EFFORT.get(self.reasoning_effort or self.reasoning.effort or "max", budget)
        )

    @property
    def template_variables(self) -> dict[str, Any]:
        """Asking for some thinking, or for none, sets the template's own switch."""
        if self.reasoning_effort or self.reasoning.effort or self.thinking_token_budget is not None:
            return {"enable_thinking": self.thinking_limit > 0, **self.chat_template_kwargs}
        return self.chat_template_kwargs
