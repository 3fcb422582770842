"""How each model family writes tool calls and thinking.

A model is matched to a family by its chat template, never by its name. Calls and thinking are matched
separately, since fine-tuned models mix them.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from grammar_cache.constraint import CallFormat, Literals, Tags

ToolFormat = Literal[
    "auto",
    "generic",
    "hermes",
    "llama3",
    "mistral",
    "mistral_args",
    "granite",
    "phi4_mini",
    "nemotron",
    "deepseek_r1",
    "deepseek_v3_1",
    "kimi",
    "harmony",
    "cohere",
    "cohere_north",
    "qwen_xml",
    "seed_oss",
    "glm_4_5",
    "glm_4_7",
    "minimax",
    "minimax_m1",
    "deepseek_v3_2",
    "deepseek_v4",
    "deepseek_v4_1",
    "gemma4",
    "lfm2",
    "olmo3",
    "pythonic",
]


class ThinkingMarkers(NamedTuple):
    opening: str
    closing: str
    gap: str = ""
    """What the model writes between its thought and its answer."""


@dataclass(frozen=True)
class Family:
    calls: CallFormat
    call_markers: tuple[str, ...] = ()
    """The parts of `calls` that may be control tokens. No other control token can be in an answer."""
    one_call_a_turn: bool = False
    """Whether the chat template allows only one call a turn. Longer turns in a history are then split."""
    thinking: ThinkingMarkers | None = None
    template_marker: str = ""
    """Text that the chat template must also write, to tell it from a later family with the same opening."""


def _json_list(opening: str, closing: str = "", spelled_out: str | None = None) -> Family:
    triggers = (opening, spelled_out) if spelled_out else (opening,)
    calls = CallFormat(
        openings=tuple(trigger + space + '[{"name": "' for trigger in triggers for space in ("", " ")),
        before_arguments='", "arguments": ',
        separator='}, {"name": "',
        closing="}]" + closing,
        triggers=triggers,
    )
    return Family(calls, call_markers=(opening, closing) if closing else (opening,))


def _deepseek(before_name: str, before_arguments: str, after_arguments: str, between: str) -> Family:
    begin, end = "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"
    first, last = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
    calls = CallFormat(
        openings=(first + begin + before_name,),
        before_arguments=before_arguments,
        separator=after_arguments + end + between + begin + before_name,
        closing=after_arguments + end + last,
        triggers=(first,),
    )
    return Family(calls, call_markers=(first, last, begin, end, "<｜tool▁sep｜>"))


def _dsml(list_name: str, prefix: str = "｜DSML｜") -> Family:
    opening = f'<{prefix}{list_name}>\n<{prefix}invoke name="'
    calls = CallFormat(
        openings=(opening, "\n\n" + opening),
        before_arguments='">\n',
        arguments=Tags(
            before_key=f'<{prefix}parameter name="',
            after_key='" string="',
            before_string='true">',
            before_json='false">',
            after_value=f"</{prefix}parameter>\n",
            closing=f"</{prefix}invoke>",
        ),
        separator=f'\n<{prefix}invoke name="',
        closing=f"\n</{prefix}{list_name}>",
        triggers=(f"<{prefix}{list_name}>",),
    )
    return Family(calls, call_markers=("｜DSML｜",))


def _function_tags(tag: str, around_value: str, thinking: ThinkingMarkers | None = None) -> Family:
    calls = CallFormat(
        openings=(f"<{tag}>\n<function=",),
        before_arguments=">\n",
        arguments=Tags(
            before_key="<parameter=",
            after_key=">" + around_value,
            after_value=around_value + "</parameter>\n",
            closing="</function>",
            python_constants=True,
        ),
        separator=f"\n</{tag}>\n<{tag}>\n<function=",
        closing=f"\n</{tag}>",
        triggers=(f"<{tag}>",),
    )
    return Family(calls, call_markers=(f"<{tag}>", f"</{tag}>"), thinking=thinking)


def _glm(gap: str) -> Family:
    calls = CallFormat(
        openings=("<tool_call>",),
        before_arguments=gap,
        arguments=Tags(
            before_key="<arg_key>",
            after_key=f"</arg_key>{gap}<arg_value>",
            after_value=f"</arg_value>{gap}",
            closing="</tool_call>",
        ),
        separator=f"{gap}<tool_call>",
        closing="",
        triggers=("<tool_call>",),
    )
    markers = "<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"
    return Family(calls, call_markers=markers)


def _cohere(before_answer: str, template_marker: str = "") -> Family:
    call = '\n    {"tool_call_id": "'
    calls = CallFormat(
        openings=("<|START_ACTION|>[" + call,),
        after_number='", "tool_name": "',
        before_arguments='", "parameters": ',
        separator="}," + call,
        closing="}\n]<|END_ACTION|>",
        before_answer=before_answer,  # the marker after an answer ends the sequence
    )
    return Family(
        calls,
        call_markers=("<|START_ACTION|>", "<|END_ACTION|>", before_answer),
        thinking=ThinkingMarkers("<|START_THINKING|>", "<|END_THINKING|>"),
        template_marker=template_marker,
    )


_PYTHON = Literals(brackets="()", assignment="=")

# The first family that fits a template is taken, so a format comes before any that is a part of it.
FAMILIES = {
    "hermes": Family(
        CallFormat(
            openings=('<tool_call>\n{"name": "',),
            before_arguments='", "arguments": ',
            separator='}\n</tool_call>\n<tool_call>\n{"name": "',
            closing="}\n</tool_call>",
            triggers=("<tool_call>",),
        ),
        call_markers=("<tool_call>", "</tool_call>"),
        thinking=ThinkingMarkers("<think>", "</think>", gap="\n\n"),
    ),
    "mistral": _json_list("[TOOL_CALLS]"),
    "mistral_args": Family(
        CallFormat(
            openings=("[TOOL_CALLS]",),
            before_arguments="[ARGS]",
            separator="[TOOL_CALLS]",
            closing="",
            triggers=("[TOOL_CALLS]",),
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
    "phi4_mini": replace(_json_list("<|tool_call|>", "<|/tool_call|>"), template_marker="<|/tool_call|>"),
    "granite": _json_list("<|tool_call|>", spelled_out="<tool_call>"),  # 3.1 writes `<tool_call>`
    "nemotron": _json_list("<TOOLCALL>", "</TOOLCALL>"),
    "deepseek_r1": _deepseek("function<｜tool▁sep｜>", "\n```json\n", "\n```", between="\n"),
    "deepseek_v3_1": _deepseek("", "<｜tool▁sep｜>", "", between=""),
    "kimi": Family(
        CallFormat(
            openings=("<|tool_calls_section_begin|><|tool_call_begin|>functions.",),
            after_name=(":",),
            is_numbered=True,
            before_arguments="<|tool_call_argument_begin|>",
            separator="<|tool_call_end|><|tool_call_begin|>functions.",
            closing="<|tool_call_end|><|tool_calls_section_end|>",
            triggers=("<|tool_calls_section_begin|>",),
        ),
        call_markers=(
            "<|tool_calls_section_begin|>",
            "<|tool_calls_section_end|>",
            "<|tool_call_begin|>",
            "<|tool_call_argument_begin|>",
            "<|tool_call_end|>",
        ),
    ),
    "harmony": Family(
        CallFormat(
            # The model writes the tool's name after the channel, but the chat template writes it before.
            openings=("<|channel|>commentary to=functions.", " to=functions."),
            after_name=(
                " <|constrain|>json",
                "<|constrain|>json",
                " json",
                "<|channel|>commentary <|constrain|>json",
                "<|channel|>commentary json",
            ),
            before_arguments="<|message|>",
            closing="",  # `<|call|>` ends the sequence
            before_answer="<|channel|>final<|message|>",
        ),
        call_markers=("<|channel|>", "<|constrain|>", "<|message|>"),
        one_call_a_turn=True,
        thinking=ThinkingMarkers("<|channel|>analysis<|message|>", "<|end|>", gap="<|start|>assistant"),
    ),
    "cohere_north": _cohere("<|START_TEXT|>", template_marker="<|START_TEXT|>"),
    "cohere": _cohere("<|START_RESPONSE|>"),
    "qwen_xml": _function_tags("tool_call", around_value="\n"),
    "seed_oss": _function_tags("seed:tool_call", "", ThinkingMarkers("<seed:think>", "</seed:think>")),
    "glm_4_5": _glm(gap="\n"),
    "glm_4_7": _glm(gap=""),
    "minimax": Family(
        CallFormat(
            openings=('<minimax:tool_call>\n<invoke name="',),
            before_arguments='">\n',
            arguments=Tags(
                before_key='<parameter name="',
                after_key='">',
                after_value="</parameter>\n",
                closing="</invoke>",
            ),
            separator='\n<invoke name="',
            closing="\n</minimax:tool_call>",
            triggers=("<minimax:tool_call>",),
        ),
        call_markers=("<minimax:tool_call>", "</minimax:tool_call>"),
    ),
    "minimax_m1": Family(
        CallFormat(
            openings=('<tool_calls>\n{"name": "',),
            before_arguments='", "arguments": ',
            separator='}\n{"name": "',
            closing="}\n</tool_calls>",
            triggers=("<tool_calls>",),
        ),
        call_markers=("<tool_calls>", "</tool_calls>"),
    ),
    "deepseek_v3_2": _dsml("function_calls"),
    "deepseek_v4": _dsml("tool_calls"),
    "deepseek_v4_1": _dsml("calls", prefix="｜DSML｜ "),
    "gemma4": Family(
        CallFormat(
            openings=("<|tool_call>call:",),
            before_arguments="",
            arguments=Literals(brackets="{}", assignment=":", bare_inner_keys=True, raw_quote='<|"|>'),
            separator="<tool_call|><|tool_call>call:",
            closing="<tool_call|>",
            triggers=("<|tool_call>",),
        ),
        call_markers=("<|tool_call>", "<tool_call|>", '<|"|>'),
        thinking=ThinkingMarkers("<|channel>thought\n", "<channel|>"),
    ),
    "lfm2": Family(
        CallFormat(
            openings=("<|tool_call_start|>[",),
            before_arguments="",
            arguments=_PYTHON,
            separator=", ",
            closing="]<|tool_call_end|>",
            triggers=("<|tool_call_start|>",),
        ),
        call_markers=("<|tool_call_start|>", "<|tool_call_end|>"),
    ),
    "olmo3": Family(
        CallFormat(
            openings=("<function_calls>",),
            before_arguments="",
            arguments=_PYTHON,
            separator="\n",
            closing="</function_calls>",
            triggers=("<function_calls>",),
        ),
        call_markers=("<function_calls>", "</function_calls>"),
    ),
    "pythonic": Family(
        CallFormat(openings=("[",), before_arguments="", arguments=_PYTHON, separator=", ", closing="]")
    ),
}
GENERIC = "hermes"
"""The family whose calls a model is taught in its prompt, when its template has none that we know."""

CALL_FORMATS = {name: family.calls for name, family in FAMILIES.items()}
CALL_MARKERS = tuple(dict.fromkeys(marker for family in FAMILIES.values() for marker in family.call_markers))
THINKING_MARKERS = [family.thinking for family in FAMILIES.values() if family.thinking]
