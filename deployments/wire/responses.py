"""The requests of /v1/responses. Nothing is stored, so each one holds its whole conversation."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from deployments.dialect.message import Call, Message
from deployments.wire.blocks import Extras
from deployments.wire.conversation import MAX_MESSAGES, ConversationFields, MessageFields, PastCall
from deployments.wire.parts import ContentParts, MessageParts, TextParts, attachments, joined
from deployments.wire.response_items import ResponseReply
from deployments.wire.response_tools import (
    INPUT,
    TOOL_SEARCH,
    ResponseFunction,
    ResponseTool,
    WebSearch,
    echoed,
    echoed_choice,
    functions_of,
)
from deployments.wire.tools import MAX_TOOLS, qualified
from deployments.wire.validation import WireObject, or_string
from grammar_cache.request_errors import bad_request

_ITEM_TYPES = (
    "message",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
    "reasoning",
    "tool_search_call",
    "tool_search_output",
    "additional_tools",
)


class MessageItem(MessageFields):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: MessageParts


class CallItem(PastCall):
    type: Literal["function_call"]
    call_id: str
    namespace: str | None = None


class CustomCallItem(WireObject):
    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    namespace: str | None = None
    input: str


class CallOutputItem(WireObject):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: ContentParts


class ReasoningItem(WireObject):
    type: Literal["reasoning"]
    content: TextParts = Field(default=[])


class ToolSearchCallItem(WireObject):
    type: Literal["tool_search_call"]
    call_id: str = ""
    arguments: Any = Field(default={})


class MoreToolsItem(WireObject):
    """An item that adds tools, which may be called from here on."""

    type: Literal["tool_search_output", "additional_tools"]
    call_id: str = ""
    tools: list[ResponseTool] = Field(default=[], max_length=MAX_TOOLS)

    def functions(self) -> list[ResponseFunction]:
        return [function for tool in self.tools for function in functions_of(tool)]


_AnyItem = (
    MessageItem
    | CallItem
    | CustomCallItem
    | CallOutputItem
    | ReasoningItem
    | ToolSearchCallItem
    | MoreToolsItem
)


def _typed(item: object) -> object:
    if not isinstance(item, dict):
        raise ValueError("Input should be an object")
    if (kind := item.get("type") or "message") not in _ITEM_TYPES:
        raise ValueError(
            f"Items of type {kind!r:.100} are not supported: nothing is stored, and no tool is hosted"
        )
    return {**item, "type": kind}


_Item = Annotated[
    _AnyItem,
    Field(discriminator="type"),
    BeforeValidator(_typed),
]
_Items = Annotated[list[_Item], Field(min_length=1, max_length=MAX_MESSAGES)]
Items = Annotated[_Items, or_string(_Items, lambda text: {"role": "user", "content": text})]


class ResponseRequest(ConversationFields):
    turns_field: ClassVar[str] = "input"
    stored_state_fields: ClassVar[tuple[str, ...]] = (
        "previous_response_id",
        "conversation",
        "prompt",
        "background",
    )
    limit_field: ClassVar[str] = "max_output_tokens"

    input: Items
    tools: list[ResponseTool] = Field(default=[], max_length=MAX_TOOLS)  # type: ignore[assignment]
    instructions: str | None = None
    include: list[str] = Field(default=[])
    metadata: dict[str, Any] = Field(default={})

    @model_validator(mode="after")
    def _has_one_choice(self) -> Self:
        if self.n > 1:
            raise bad_request("A response has one answer, so `n` must be 1.", "n", "unsupported_parameter")
        return self

    @model_validator(mode="after")
    def _needs_no_hosted_tool(self) -> Self:
        if not self.functions() and any(isinstance(tool, WebSearch) for tool in self.tools):
            raise bad_request("`web_search` is the only tool, and tools are not hosted.", "tools")
        return self

    @property
    def has_tools(self) -> bool:
        return bool(self.functions())

    def functions(self) -> list[ResponseFunction]:
        """All declared and added tools.

        A tool that is added again, as by a second search, has its latest form.
        """
        added = {
            each.name: each
            for item in self.input
            if isinstance(item, MoreToolsItem)
            for each in item.functions()
        }
        declared = [added.pop(each.name, each) for tool in self.tools for each in functions_of(tool)]
        return [*declared, *added.values()]

    def given_turns(self) -> list[Message]:
        return turns_of(self.input, [Message("system", self.instructions)] if self.instructions else [])

    def turns_by_message(self) -> dict[int, list[Message]]:
        return {
            index: [_as_turn(item)]
            for index, item in enumerate(self.input)
            if item.type != "additional_tools"
        }

    @property
    def logprob_alternatives(self) -> int | None:
        return self.top_logprobs or (0 if "message.output_text.logprobs" in self.include else None)

    def reply(self, request_id: str, prompt_lengths: list[int]) -> ResponseReply:
        choice, functions = self.tool_choice, {function.name: function for function in self.functions()}
        names = [echoed_choice(functions[each.name]) for each in self._callable() if choice.tools]
        allowed = {"type": "allowed_tools", "mode": choice.mode, "tools": names}
        narrowed = names[0] if choice.mode == "named" else allowed
        repeated = {
            **self.model_dump(
                include={"model", "instructions", "metadata", "reasoning", "temperature", "top_p"}
            ),
            **self.model_dump(include={"parallel_tool_calls", "max_output_tokens"}),
            "text": {"format": {"type": "text"}} | self.text.model_dump(by_alias=True, exclude_none=True),
            "tools": list(map(echoed, self.tools)),
            "tool_choice": choice.mode if choice.tools is None else narrowed,
        }
        return ResponseReply(request_id, repeated, sum(prompt_lengths), Extras(self), functions)


def turns_of(items: Items, turns: list[Message]) -> list[Message]:
    """Appends the items to `turns`, and returns that list."""
    for item in (each for each in items if each.type != "additional_tools"):
        turn = _as_turn(item)
        # An assistant's turn comes as several items: its reasoning, then its text, then its calls.
        if turns and _continues(turns[-1], item):
            begun = turns.pop()
            turn = replace(
                begun,
                content=begun.content + turn.content,
                reasoning=begun.reasoning or turn.reasoning,
                calls=begun.calls + turn.calls,
            )
        turns.append(turn)
    return turns


def _as_turn(item: _AnyItem) -> Message:
    match item:
        case MessageItem():
            return item.turn()
        case CallItem():
            call = replace(item.as_call(item.call_id), name=qualified(item.namespace, item.name))
            return Message("assistant", "", calls=(call,))
        case CustomCallItem():
            call = Call(item.call_id, qualified(item.namespace, item.name), {INPUT: item.input})
            return Message("assistant", "", calls=(call,))
        case CallOutputItem():
            return Message("tool", joined(item.output), call_id=item.call_id, **attachments(item.output))
        case ToolSearchCallItem():
            return Message("assistant", "", calls=(Call(item.call_id, TOOL_SEARCH, item.arguments),))
        case MoreToolsItem():
            names = ", ".join(each.name for each in item.functions())
            return Message("tool", f"These tools can now be called: {names or 'none'}.", call_id=item.call_id)
        case ReasoningItem():
            return Message("assistant", "", reasoning=joined(item.content) or None)


def _continues(turn: Message, item: object) -> bool:
    is_text = isinstance(item, MessageItem) and item.role == "assistant"
    return turn.role == "assistant" and (
        isinstance(item, CallItem | CustomCallItem | ToolSearchCallItem) or (is_text and not turn.content)
    )
