"""How each model family writes its tool calls."""

from typing import Literal

from grammar_cache.constraint import CallFormat

ToolFormat = Literal["auto", "generic", "hermes", "llama3", "mistral", "mistral_args"]

CALL_FORMATS: dict[ToolFormat, CallFormat] = {
    "hermes": CallFormat(
        openings=('<tool_call>\n{"name": "',),
        before_arguments='", "arguments": ',
        separator='}\n</tool_call>\n<tool_call>\n{"name": "',
        closing="}\n</tool_call>",
        trigger="<tool_call>",
    ),
    "mistral": CallFormat(
        openings=('[TOOL_CALLS][{"name": "', '[TOOL_CALLS] [{"name": "'),
        before_arguments='", "arguments": ',
        separator='}, {"name": "',
        closing="}]",
        trigger="[TOOL_CALLS]",
    ),
    "mistral_args": CallFormat(
        openings=("[TOOL_CALLS]",),
        before_arguments="[ARGS]",
        separator="[TOOL_CALLS]",
        closing="",
        trigger="[TOOL_CALLS]",
    ),
    "llama3": CallFormat(
        openings=('{"name": "', '<|python_tag|>{"name": "'),
        before_arguments='", "parameters": ',
        closing="}",
    ),
}
