"""Rearrangements of a chat, for templates that take only some orders of turns. None loses any text."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from deployments.dialect.message import Message


def one_system_turn(messages: list[Message]) -> list[Message]:
    """Moves all system messages to the front, and merges neighbouring messages of one role."""
    return _merged(sorted(messages, key=lambda message: message.role != "system"))


def no_system_turn(messages: list[Message]) -> list[Message]:
    """Moves the system text into a user turn at the start of the chat."""
    system = [message.content for message in messages if message.role == "system"]
    return _merged([Message("user", _paragraphs(system)), *(m for m in messages if m.role != "system")])


def text_apart_from_calls(messages: list[Message]) -> list[Message]:
    turns = []
    for message in messages:
        if message.calls and message.content.strip():
            turns += [Message("assistant", message.content, message.name), replace(message, content="")]
        else:
            turns.append(message)
    return turns


def one_call_a_turn(messages: list[Message]) -> Iterator[Message]:
    """Splits a turn of several calls, so that each comes just before its result. Needs distinct call ids."""
    unanswered: dict[str | None, Message] = {}
    for message in messages:
        if message.role == "tool" and message.call_id in unanswered:
            yield unanswered.pop(message.call_id)
        elif message.role != "tool":
            yield from unanswered.values()
            unanswered = {}
        if len({call.id for call in message.calls}) == len(message.calls) > 1:
            unanswered = {call.id: Message("assistant", "", calls=(call,)) for call in message.calls}
            unanswered[message.calls[0].id] = replace(message, calls=message.calls[:1])
        else:
            yield message
    yield from unanswered.values()


def _merged(messages: list[Message]) -> list[Message]:
    """Merges neighbouring messages of one role. Calls and tool results keep their own turns."""
    turns = []
    for (role, has_calls), group in groupby(messages, key=lambda m: (m.role, bool(m.calls))):
        run = list(group)
        if role == "tool" or has_calls or len(run) == 1:
            turns += run
            continue
        text = _paragraphs([message.content for message in run])
        thought = _paragraphs([message.reasoning or "" for message in run]) or None
        turns.append(Message(role, text, run[-1].name, thought))
    return turns


def _paragraphs(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))
