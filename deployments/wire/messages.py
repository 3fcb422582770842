"""The requests of Anthropic's /v1/messages."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from deployments.dialect.message import Call, ChatEnd, Message
from deployments.wire.blocks import Extras
from deployments.wire.body import Json, compact_json
from deployments.wire.citations import Citations
from deployments.wire.constraint_fields import ResponseFormat
from deployments.wire.conversation import MAX_MESSAGES, ConversationFields, Effort
from deployments.wire.generation import StopStrings
from deployments.wire.message_blocks import MessageReply
from deployments.wire.parts import (
    SHOWN_AS_TEXT,
    ContentPart,
    ContentParts,
    TextParts,
    as_text_part,
    attachments,
    joined,
)
from deployments.wire.tools import (
    MAX_TOOLS,
    CalledDirectly,
    FunctionDefinition,
    ToolChoice,
    ToolDefinition,
    ToolName,
)
from deployments.wire.validation import WireObject, or_string
from grammar_cache.request_errors import bad_request
from replicas.events import Delta, Thinking

_BLOCK_TYPES = ("text", "image", "document", "thinking", "redacted_thinking", "tool_use", "tool_result")
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n?")
"""Claude Code changes this first line with each request, which would defeat the prefix cache."""


class ContentBlock(ContentPart):
    type: Literal["text", "image", "document"]


class ThinkingBlock(WireObject):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class ToolUseBlock(WireObject):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(WireObject):
    type: Literal["tool_result"]
    tool_use_id: str
    content: ContentParts = Field(default=[])
    is_error: bool = False
    status: Literal["completed", "failed"] = "completed"

    def turn(self) -> Message:
        content = "Error: " * (self.is_error or self.status == "failed") + joined(self.content)
        return Message("tool", content, call_id=self.tool_use_id, **attachments(self.content))


def _supported(block: Any) -> object:
    match block:
        case {"type": kind} if kind in SHOWN_AS_TEXT:
            return as_text_part(block)
        case {"type": kind} if kind not in _BLOCK_TYPES:
            raise ValueError(f"Blocks of the type {kind!r:.100} are not supported")
    return block


_Blocks = list[
    Annotated[
        ContentBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock,
        Field(discriminator="type"),
        BeforeValidator(_supported),
    ]
]


class BlockMessage(WireObject):
    role: Literal["system", "user", "assistant"]
    content: Annotated[_Blocks, or_string(_Blocks, lambda text: {"type": "text", "text": text})]
    clear_at: Literal["never", "next_user_message"] = "never"

    @model_validator(mode="after")
    def _blocks_fit_its_role(self) -> Self:
        for block in self.content:
            owner = "user" if block.type in ("image", "document", "tool_result") else "assistant"
            if block.type != "text" and self.role != owner:
                raise ValueError(f"Only the {owner} has `{block.type}` blocks")
        if self.clear_at != "never" and self.role != "system":
            raise ValueError("Only a system message has `clear_at`")
        return self

    def tool_names(self) -> Iterator[str]:
        """The names of the tools that this message refers to or calls."""
        for block in self.content:
            if isinstance(block, ToolUseBlock):
                yield block.name
            elif not isinstance(block, ThinkingBlock):
                parts = block.content if isinstance(block, ToolResultBlock) else [block]
                yield from (part.tool_name for part in parts if part.tool_name)

    def turns(self) -> Iterator[Message]:
        """Each tool result becomes a turn of its own, before the user's words."""
        results = [block.turn() for block in self.content if isinstance(block, ToolResultBlock)]
        yield from results
        parts = [block for block in self.content if isinstance(block, ContentBlock)]
        thought = "\n".join(block.thinking for block in self.content if isinstance(block, ThinkingBlock))
        calls = (
            Call(each.id, each.name, each.input) for each in self.content if isinstance(each, ToolUseBlock)
        )
        if (said := joined(parts)) or not results:
            yield Message(self.role, said, None, thought or None, tuple(calls), **attachments(parts))


class MessageTool(CalledDirectly):
    type: Literal["custom"] = "custom"
    name: ToolName
    description: str = ""
    input_schema: dict[str, Any]
    input_examples: list[Any] = Field(default=[])
    defer_loading: bool = False


class DeferrableTool(ToolDefinition):
    is_deferred: bool


def _as_function(tool: object) -> Json:
    if isinstance(tool, dict) and (kind := tool.get("type") or "custom") != "custom":
        raise ValueError(
            f"Only tools with an `input_schema` are supported, not built-in ones like {kind!r:.100}"
        )
    read = MessageTool.model_validate(tool)
    said = [read.description, *(f"Example input: {compact_json(each)}" for each in read.input_examples)]
    description = "\n".join(filter(None, said))
    function = {"name": read.name, "description": description, "parameters": read.input_schema}
    return {"function": function, "is_deferred": read.defer_loading}


def _as_tool_choice(choice: object) -> Json:
    match choice:
        case {"type": "auto" | "none" as mode}:
            return {"mode": mode}
        case {"type": "any"}:
            return {"mode": "required"}
        case {"type": "tool", "name": name}:
            return {"mode": "named", "tools": [{"name": name}]}
    raise ValueError('Its `type` should be "auto", "any", "none", or "tool" with a `name`')


class BlockBinding(WireObject):
    prefix_mismatch_behavior: Literal["drop_block"] | None = None
    """`error` is refused, since a thought has no signature by which to tell a mismatch."""


class ThinkingOptions(WireObject):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    """`between_tools` turns thinking off, as `disabled` does."""
    budget_tokens: int | None = Field(default=None, ge=0)
    display: Literal["summarized", "omitted", "updates", "titles"] = "summarized"
    """All but `summarized` keep the thought's text out of the reply."""
    block_binding: BlockBinding = BlockBinding()


class _ReplyWithoutThought(MessageReply):
    def _write(self, piece: Delta) -> Iterator[Json]:
        if not isinstance(piece, Thinking):
            yield from super()._write(piece)


class TaskBudget(WireObject):
    """Advice on a whole conversation's tokens. Ignored, since open models are not trained to read it."""

    type: Literal["tokens"]
    total: int = Field(ge=0)


class OutputConfig(WireObject):
    model_config = ConfigDict(extra="forbid")

    format: ResponseFormat | None = None
    effort: Effort | None = None
    task_budget: TaskBudget | None = None


class MessagesRequest(ConversationFields):
    turns_field: ClassVar[str] = "messages"
    stored_state_fields: ClassVar[tuple[str, ...]] = ("thread", "compaction", "container")
    ignored_fields: ClassVar[tuple[str, ...]] = ("speed",)

    messages: list[BlockMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_tokens: int | None = Field(default=None, ge=0)
    """With 0, the prompt is only cached."""
    system: TextParts = Field(default=[])
    tools: list[Annotated[DeferrableTool, BeforeValidator(_as_function, MessageTool)]] = Field(  # type: ignore[assignment]
        default=[], max_length=MAX_TOOLS
    )
    tool_choice: Annotated[ToolChoice, BeforeValidator(_as_tool_choice, Json)] = ToolChoice(mode="auto")
    stop_sequences: StopStrings = Field(default=[])
    thinking: ThinkingOptions = ThinkingOptions(type="disabled")
    output_config: OutputConfig = OutputConfig()
    output_format: ResponseFormat | None = None
    """The beta API's name for `output_config.format`."""

    @model_validator(mode="before")
    @classmethod
    def _reads_parallel_use(cls, body: Json) -> Json:
        match body:
            case {"tool_choice": {"disable_parallel_tool_use": True}}:
                return body | {"parallel_tool_calls": False}
        return body

    @model_validator(mode="after")
    def _begins_its_own_json(self) -> Self:
        has_format = self.output_config.format or self.output_format
        if (
            has_format
            and self.chat_end == "open_turn"
            and any(each.text for each in self.messages[-1].turns())
        ):
            message = "An output format holds the whole answer, so leave out the assistant's last message."
            raise bad_request(message, "messages", "unsupported_parameter")
        return self

    @model_validator(mode="after")
    def _has_one_choice(self) -> Self:
        if self.n > 1 or self.top_logprobs:
            param = "n" if self.n > 1 else "top_logprobs"
            raise bad_request(f"A message has no place for `{param}`.", param, "unsupported_parameter")
        return self

    def functions(self) -> list[FunctionDefinition]:
        """Hides a deferred tool until it is named, unless that would leave no tool to search with."""
        named = {*self.tool_choice.names, *(name for each in self.messages for name in each.tool_names())}
        loaded = [tool for tool in self.tools if not tool.is_deferred or tool.function.name in named]
        return [tool.function for tool in loaded or self.tools]

    def given_turns(self) -> list[Message]:
        text = _BILLING_LINE.sub("", joined(self.system))
        system = [Message("system", text)] if text else []
        return [*system, *(turn for turns in self.turns_by_message().values() for turn in turns)]

    def turns_by_message(self) -> dict[int, list[Message]]:
        return {index: list(message.turns()) for index, message in self._shown().items()}

    def _shown(self) -> dict[int, BlockMessage]:
        """The messages by index, without the system messages that a later user message has cleared."""
        numbered = dict(enumerate(self.messages))
        last_user = max((index for index, each in numbered.items() if each.role == "user"), default=-1)
        return {
            index: each for index, each in numbered.items() if each.clear_at == "never" or index > last_user
        }

    @property
    def chat_end(self) -> ChatEnd:
        """A final assistant message is a prefill, which the answer continues."""
        *_, last = self.messages[-1].turns()
        return "open_turn" if last.role == "assistant" and not last.calls else "new_turn"

    @property
    def effort(self) -> Effort | None:
        if "thinking" not in self.model_fields_set and (super().effort or self.thinking_token_budget):
            return super().effort
        return self.output_config.effort or "max" if self.thinking.type in ("enabled", "adaptive") else "none"

    @property
    def thinking_limit(self) -> int:
        limit, budget = super().thinking_limit, self.thinking.budget_tokens
        return limit if budget is None else min(limit, budget)

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return (*self.stop, *self.stop_sequences)

    @property
    def logprob_alternatives(self) -> None:
        return None

    def reply(self, request_id: str, prompt_lengths: list[int]) -> MessageReply:
        kind = MessageReply if self.thinking.display == "summarized" else _ReplyWithoutThought
        return kind(request_id, self.model, sum(prompt_lengths), Extras(self), self._citations())

    @property
    def finds_sources(self) -> bool:
        return super().finds_sources or any(file.is_cited for _, file in self.files())

    def _citations(self) -> Citations | None:
        files = [file for _, file in self.files()] if self._documents else []
        return Citations(files, self.passages()) if any(file.is_cited for file in files) else None

    def _formats(self) -> dict[str, ResponseFormat | None]:
        own = {"output_config.format": self.output_config.format, "output_format": self.output_format}
        return own | super()._formats()
