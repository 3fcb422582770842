"""All that differs between model families in the text that they read and write.

A model is matched to these by its chat template, never by its name. Its calls and its thinking are matched
separately, since fine-tuned models mix them.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from grammar_cache.constraint import CallFormat

ToolFormat = Literal["auto", "generic", "hermes", "llama3", "mistral", "mistral_args"]


class ThinkingMarkers(NamedTuple):
    opening: str
    closing: str
    gap: str = ""
    """What the model writes between its thought and its answer."""


@dataclass(frozen=True)
class Family:
    calls: CallFormat | None = None
    call_markers: tuple[str, ...] = ()
    """The pieces of `calls` that a tokenizer may have as control tokens. No others can be in an answer."""
    one_call_a_turn: bool = False
    """The template refuses more, so a turn of several calls in a chat's history is split."""
    thinking: ThinkingMarkers | None = None


FAMILIES = {
    "hermes": Family(
        CallFormat(
            openings=('<tool_call>\n{"name": "',),
            before_arguments='", "arguments": ',
            separator='}\n</tool_call>\n<tool_call>\n{"name": "',
            closing="}\n</tool_call>",
            trigger="<tool_call>",
        ),
        call_markers=("<tool_call>", "</tool_call>"),
        thinking=ThinkingMarkers("<think>", "</think>", gap="\n\n"),
    ),
    "mistral": Family(
        CallFormat(
            openings=('[TOOL_CALLS][{"name": "', '[TOOL_CALLS] [{"name": "'),
            before_arguments='", "arguments": ',
            separator='}, {"name": "',
            closing="}]",
            trigger="[TOOL_CALLS]",
        ),
        call_markers=("[TOOL_CALLS]",),
    ),
    "mistral_args": Family(
        CallFormat(
            openings=("[TOOL_CALLS]",),
            before_arguments="[ARGS]",
            separator="[TOOL_CALLS]",
            closing="",
            trigger="[TOOL_CALLS]",
        ),
        call_markers=("[TOOL_CALLS]", "[ARGS]"),
        thinking=ThinkingMarkers("[THINK]", "[/THINK]"),
    ),
    "llama3": Family(
        CallFormat(
            openings=('{"name": "', '<|python_tag|>{"name": "'),
            before_arguments='", "parameters": ',
            closing="}",
        ),
        call_markers=("<|python_tag|>",),
        one_call_a_turn=True,
    ),
    "seed_oss": Family(thinking=ThinkingMarkers("<seed:think>", "</seed:think>")),
}
GENERIC = "hermes"
"""The family whose calls a model is taught in its prompt, when its template has none that we know."""

CALL_FORMATS = {name: family.calls for name, family in FAMILIES.items() if family.calls}
CALL_MARKERS = tuple(dict.fromkeys(marker for family in FAMILIES.values() for marker in family.call_markers))
THINKING_MARKERS = [family.thinking for family in FAMILIES.values() if family.thinking]
