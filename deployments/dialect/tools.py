"""Finds a model's call format, and puts tools, calls and results in the form that its template takes."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import groupby

from deployments.dialect.call_text import as_json, written_arguments, written_calls
from deployments.dialect.message import Function, Message
from deployments.dialect.probe import (
    PROBE_CHAT,
    PROBE_TOOL,
    family_taught_by,
    family_that_writes,
    family_with_tokens,
)
from deployments.dialect.template import ChatTemplate
from deployments.dialect.turns import one_call_a_turn, text_apart_from_calls
from grammar_cache.constraint import CallFormat
from grammar_cache.model_families import CALL_FORMATS, FAMILIES, GENERIC, ToolFormat

_INSTRUCTIONS = "You can call these tools:\n{tools}\n\nTo call one, write:\n{example}"
_RESULT = "<tool_response>\n{}\n</tool_response>"


@dataclass(frozen=True)
class ToolDialect:
    name: str
    """A model family's name, or "generic"."""
    template_knows_tools: bool = False
    """Whether the template lists the tools. If not, we add instructions that do."""
    template_writes_calls: bool = False
    """Whether the template renders past calls. If not, we write them as the assistant's text."""
    template_marks_results: bool = False
    """Whether the template marks tool results.

    Unmarked, one reads as the user's words, and the model may call again.
    """
    is_fallback: bool = False
    """The template handles tools, but in a format that we do not know."""

    @classmethod
    def of(cls, template: ChatTemplate, wanted: ToolFormat) -> "ToolDialect":
        """Detects the call format by rendering a probe call through the template."""
        asked, written = (template.probe(chat, [PROBE_TOOL]) for chat in (PROBE_CHAT[:1], PROBE_CHAT))
        lists, writes = PROBE_TOOL.description in asked, "probe_key" in written
        *earlier, result = PROBE_CHAT
        marks = written != template.probe([*earlier, Message("user", result.content)], [PROBE_TOOL])
        if wanted in CALL_FORMATS:
            return cls(wanted, lists, writes and (lists or family_that_writes(written) == wanted), marks)
        if wanted == "generic":
            return cls("generic")
        family = family_that_writes(written) if writes else family_taught_by(asked)
        if lists and not (family or writes):
            family = family_with_tokens(template.tokenizer.get_added_vocab())
        if family:
            return cls(family, lists, writes, marks)
        # Search the source too, since a template may take its tools in a way that the probe does not try.
        return cls("generic", is_fallback=bool(re.search(r"tools\b|tool_calls", template.source)))

    @property
    def family(self) -> str:
        return GENERIC if self.name == "generic" else self.name

    @property
    def format(self) -> CallFormat:
        return CALL_FORMATS[self.family]

    @property
    def framing(self) -> str:
        """The markers that we may write around calls and results."""
        return "".join(FAMILIES[self.family].call_markers) + _RESULT

    def forms(
        self, messages: list[Message], tools: list[Function]
    ) -> Iterator[tuple[list[Message], list[Function]]]:
        """Forms of the chat to try on the template.

        Each relies less on its tool support than the one before.
        """
        if FAMILIES[self.family].one_call_a_turn:
            messages = list(one_call_a_turn(messages))
        if self.template_writes_calls:
            yield self._with_tools(messages, tools)
            yield self._with_tools(text_apart_from_calls(list(one_call_a_turn(messages))), tools)
        elif self.template_knows_tools and self.template_marks_results:
            yield [self._with_calls_as_text(message) for message in messages], tools
        plain = self._in_plain_turns(messages)
        if self.template_knows_tools:
            yield plain, tools
        yield self._with_instructions(plain, tools), []

    def _with_tools(
        self, messages: list[Message], tools: list[Function]
    ) -> tuple[list[Message], list[Function]]:
        if self.template_knows_tools:
            return messages, tools
        return self._with_instructions(messages, tools), []

    def _in_plain_turns(self, messages: list[Message]) -> list[Message]:
        turns = []
        # Many templates insist that roles alternate, so tool results share a turn with the user's next words.
        for is_users, group in groupby(messages, key=lambda message: message.role in ("user", "tool")):
            run = list(group)
            if is_users and any(message.role == "tool" for message in run):
                turns.append(Message("user", "\n".join(map(_as_users_text, run))))
            else:
                turns += map(self._with_calls_as_text, run)
        return turns

    def _with_calls_as_text(self, message: Message) -> Message:
        if not message.calls:
            return message
        each = ((call.name, written_arguments(self.format, call.arguments)) for call in message.calls)
        calls = written_calls(self.format, each)
        return replace(message, content=f"{message.content}\n{calls}".lstrip("\n"), calls=())

    def _with_instructions(self, messages: list[Message], tools: list[Function]) -> list[Message]:
        """Adds the tool instructions to the first turn, since not every template has a system role."""
        if not tools:
            return messages
        first, *later = messages
        arguments = "<a JSON object>"
        if self.format.arguments:
            arguments = written_arguments(self.format, {"a_parameter": "its value"})
        instructions = _INSTRUCTIONS.format(
            tools="\n".join(as_json(asdict(tool)) for tool in tools),
            example=written_calls(self.format, [("<the tool's name>", arguments)]),
        )
        order = (first.content, instructions) if first.role == "system" else (instructions, first.content)
        return [replace(first, content="\n\n".join(order)), *later]


def _as_users_text(message: Message) -> str:
    return _RESULT.format(message.content) if message.role == "tool" else message.content
