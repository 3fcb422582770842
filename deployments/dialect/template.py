"""Renders a model's chat template, passing each value in the shape that the template expects."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any

from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import render_jinja_template

from deployments.dialect.call_text import as_json
from deployments.dialect.message import IMAGE_MARK, Call, ChatEnd, Function, Message, as_call_id
from deployments.dialect.probe import PROBE_CHAT, PROBE_QUESTION, PROBE_TOOL, family_that_writes
from grammar_cache.model_families import CALL_FORMATS

PROBE_THOUGHT, PROBE_ANSWER = "probe_thought", "probe_answer"

_OTHER_THOUGHT_KEYS = ("reasoning", "thinking", "tool_plan")

# Template variables pass through these functions as keyword arguments, and must not collide with theirs.
_ARGUMENT_NAMES = {
    "messages",
    *inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters,
    *inspect.signature(render_jinja_template).parameters,
}


class TemplateError(Exception):
    """The template cannot write this chat."""


@dataclass(frozen=True)
class ChatTemplate:
    tokenizer: PreTrainedTokenizerBase
    content_as_parts: bool = False
    arguments_as_text: bool = False
    needs_a_tool_list: bool = False
    needs_a_thought: bool = False
    tools_in_system_turn: bool = False
    """The template reads the tools as JSON text from the system message, as Phi-4-mini's does."""
    thought_key: str = "reasoning_content"
    numbers_calls: bool = False
    """A call's id is its tool's name and its number in the chat, and the model writes that itself."""

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase) -> "ChatTemplate":
        """Probes the template's quirks.

        A value keeps its usual shape unless only another one gets rendered.
        """
        template = (
            cls(tokenizer)
            ._with_first_working(_writes_question, {"content_as_parts": True}, {"needs_a_tool_list": True})
            ._with_first_working(_writes_answer, {"needs_a_thought": True})
            ._with_first_working(_lists_tools, {"tools_in_system_turn": True})
            ._with_first_working(_takes_arguments, {"arguments_as_text": True})
            ._with_first_working(_writes_thought, *({"thought_key": key} for key in _OTHER_THOUGHT_KEYS))
        )
        numbered = replace(template, numbers_calls=True)
        family = family_that_writes(numbered.probe(PROBE_CHAT, [PROBE_TOOL]))
        return numbered if family and CALL_FORMATS[family].is_numbered else template

    @property
    def source(self) -> str:
        found = self.tokenizer.chat_template or ""
        return "\n".join(found.values()) if isinstance(found, dict) else found

    @property
    def reserved_names(self) -> set[str]:
        return _ARGUMENT_NAMES | set(self.tokenizer.special_tokens_map)

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Function],
        variables: Mapping[str, Any],
        end: ChatEnd = "new_turn",
    ) -> str:
        functions: list[Any] = [{"type": "function", "function": asdict(tool)} for tool in tools]
        conversation = self._conversation(messages)
        if tools and self.tools_in_system_turn:
            conversation = _with_tool_list(conversation, tools)
        try:
            rendered = self.tokenizer.apply_chat_template(
                conversation,
                tools=functions if functions or self.needs_a_tool_list else None,
                add_generation_prompt=end == "new_turn",
                continue_final_message=end == "open_turn",
                tokenize=False,
                **variables,
            )
        except Exception as error:  # A template is a program, and the caller's values can break it anywhere.
            raise TemplateError(f"The model's chat template refused this chat: {error!s:.500}") from error
        return str(rendered)

    def probe(self, messages: Sequence[Message], tools: Sequence[Function] = (), **variables: Any) -> str:
        """What the template writes, or "" if it refuses."""
        with suppress(TemplateError):
            return self.render(messages, tools, variables)
        return ""

    def probe_thoughts(self) -> str:
        """Renders a past thought before an answer, and one before a call: some templates keep only the
        latter.
        """
        question, call, result = PROBE_CHAT
        answered = [question, Message("assistant", PROBE_ANSWER, reasoning=PROBE_THOUGHT)]
        called = [question, replace(call, reasoning=PROBE_THOUGHT), result]
        return self.probe(answered) + self.probe(called, [PROBE_TOOL])

    def _with_first_working(
        self, works: Callable[["ChatTemplate"], bool], *changes: dict[str, Any]
    ) -> "ChatTemplate":
        return next(filter(works, (replace(self, **change) for change in ({}, *changes))), self)

    def _conversation(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """The messages as transformers takes them. It drops each key whose value is None."""
        conversation: list[dict[str, Any]] = []
        called: dict[str | None, str] = {}
        ids: dict[str, str] = {}
        numbers = count()
        for message in messages:
            calls = []
            for call in message.calls:
                called[call.id] = call.name
                ids[call.id] = (
                    f"functions.{call.name}:{next(numbers)}" if self.numbers_calls else as_call_id(call.id)
                )
                calls.append(self._call(call, ids[call.id]))
            answered = (
                None if message.call_id is None else ids.get(message.call_id) or as_call_id(message.call_id)
            )
            no_thought = "" if self.needs_a_thought and message.role == "assistant" else None
            conversation.append(
                {
                    "role": message.role,
                    "content": self._content(message.content),
                    "name": message.name or called.get(message.call_id),
                    self.thought_key: message.reasoning or no_thought,
                    "tool_calls": calls or None,
                    "tool_call_id": answered,
                }
            )
        return conversation

    def _content(self, content: str) -> str | list[dict[str, str]]:
        first, *later = content.split(IMAGE_MARK)
        if not later:
            return [{"type": "text", "text": first}] if self.content_as_parts else first
        parts = [{"type": "text", "text": first}]
        for text in later:
            parts += [{"type": "image"}, {"type": "text", "text": text}]
        return [part for part in parts if part.get("text") != ""]

    def _call(self, call: Call, call_id: str) -> dict[str, Any]:
        arguments = call.arguments
        if self.arguments_as_text and not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        function = {"name": call.name, "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}


def _with_tool_list(conversation: list[dict[str, Any]], tools: Sequence[Function]) -> list[dict[str, Any]]:
    if conversation[0]["role"] != "system":
        conversation = [{"role": "system", "content": "You are an assistant with tools."}, *conversation]
    system, *later = conversation
    return [system | {"tools": as_json(list(map(asdict, tools)))}, *later]


def _writes_question(template: ChatTemplate) -> bool:
    return PROBE_QUESTION.content in template.probe([PROBE_QUESTION])


def _writes_answer(template: ChatTemplate) -> bool:
    return PROBE_ANSWER in template.probe(
        [PROBE_QUESTION, Message("assistant", PROBE_ANSWER), PROBE_QUESTION]
    )


def _lists_tools(template: ChatTemplate) -> bool:
    return PROBE_TOOL.description in template.probe([PROBE_QUESTION], [PROBE_TOOL])


def _takes_arguments(template: ChatTemplate) -> bool:
    """Whether arguments may be a dict. A template that expects JSON text fails on one, or prints its repr."""
    written = template.probe(PROBE_CHAT, [PROBE_TOOL])
    return bool(written) and "{'probe_key'" not in written


def _writes_thought(template: ChatTemplate) -> bool:
    return PROBE_THOUGHT in template.probe_thoughts()
