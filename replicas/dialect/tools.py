"""Finds a model's call format, and puts tools, calls and results in the form that its template takes."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import groupby

from grammar_cache.constraint import CallFormat
from replicas.dialect.families import CALL_FORMATS, FAMILIES, GENERIC, ToolFormat
from replicas.dialect.message import Function, Message
from replicas.dialect.probe import PROBE_CHAT, PROBE_TOOL, family_that_writes

_INSTRUCTIONS = "You can call these tools:\n{tools}\n\nTo call one, write:\n{example}"


@dataclass(frozen=True)
class ToolDialect:
    family: str
    template_knows_tools: bool

    @classmethod
    def of(cls, render: Callable[[list[Message], list[Function]], str], wanted: ToolFormat) -> "ToolDialect":
        """Has the template write a call, and sees which format that is. `render` gives "" if it cannot."""
        written = render(PROBE_CHAT, [PROBE_TOOL])
        knows_tools = PROBE_TOOL.description in written
        if wanted in CALL_FORMATS:
            return cls(wanted, knows_tools)
        if wanted == "auto" and knows_tools and (family := family_that_writes(written)):
            return cls(family, template_knows_tools=True)
        return cls(GENERIC, template_knows_tools=False)

    @property
    def format(self) -> CallFormat:
        return CALL_FORMATS[self.family]

    def adapted(self, messages: list[Message], tools: list[Function]) -> tuple[list[Message], list[Function]]:
        if FAMILIES[self.family].one_call_a_turn:
            messages = list(_one_call_a_turn(messages))
        if self.template_knows_tools:
            return messages, tools
        messages = self._in_plain_turns(messages)
        return self._with_instructions(messages, tools) if tools else messages, []

    def _in_plain_turns(self, messages: list[Message]) -> list[Message]:
        turns = []
        # Many templates insist that roles alternate, so results share a turn with the user's next words.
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
        calls = self._written([(call.name, _json(call.arguments)) for call in message.calls])
        return replace(message, content=f"{message.content}\n{calls}".lstrip("\n"), calls=())

    def _with_instructions(self, messages: list[Message], tools: list[Function]) -> list[Message]:
        """They join the first turn, since not every template has a system role."""
        first, *later = messages
        instructions = _INSTRUCTIONS.format(
            tools="\n".join(_json(asdict(tool)) for tool in tools),
            example=self._written([("<the tool's name>", "<a JSON object>")]),
        )
        order = (first.content, instructions) if first.role == "system" else (instructions, first.content)
        return [replace(first, content="\n\n".join(order)), *later]

    def _written(self, calls: list[tuple[str, str]]) -> str:
        each = (name + self.format.before_arguments + arguments for name, arguments in calls)
        return self.format.openings[0] + (self.format.separator or "").join(each) + self.format.closing


def _one_call_a_turn(messages: list[Message]) -> Iterator[Message]:
    """Splits a turn of several calls, so that each comes just before its result."""
    unanswered: dict[str | None, Message] = {}
    for message in messages:
        if message.role == "tool" and message.call_id in unanswered:
            yield unanswered.pop(message.call_id)
        elif message.role != "tool":
            yield from unanswered.values()
            unanswered = {}
        if len(message.calls) > 1:
            unanswered = {call.id: Message("assistant", "", calls=(call,)) for call in message.calls}
        else:
            yield message
    yield from unanswered.values()


def _as_users_text(message: Message) -> str:
    return (
        f"<tool_response>\n{message.content}\n</tool_response>" if message.role == "tool" else message.content
    )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
