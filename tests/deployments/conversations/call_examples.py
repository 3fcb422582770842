"""Two calls in each family's format, spelled out apart from `families.py`."""

ARGUMENTS = {"harbour": 'O"ban\n<b>', "berth": "12", "days": 12, "tidal": True, "crew": [{"name": None}]}
CALLS = [("book", ARGUMENTS), ("book_now", {})]

_JSON = r'{"harbour": "O\"ban\n<b>", "berth": "12", "days": 12, "tidal": true, "crew": [{"name": null}]}'
_LIST = '[{"name": "book", "arguments": ' + _JSON + '}, {"name": "book_now", "arguments": {}}]'
_ACTIONS = (
    '<|START_ACTION|>[\n    {"tool_call_id": "9", "tool_name": "book", "parameters": ' + _JSON + "},\n"
    '    {"tool_call_id": "10", "tool_name": "book_now", "parameters": {}}\n]<|END_ACTION|>'
)
_PYTHON = r"""book(harbour='O"ban\n<b>', berth="12", days=12, tidal=True, crew=[{"name": None}])"""
_VALUES = {"harbour": 'O"ban\n<b>', "berth": "12", "days": "12", "tidal": "true", "crew": '[{"name": null}]'}


def _tags(tag):
    kinds = {key: str(isinstance(value, str)).lower() for key, value in ARGUMENTS.items()}
    return "".join(tag.format(key=key, value=text, is_string=kinds[key]) for key, text in _VALUES.items())


def _dsml(list_name, mark="｜DSML｜"):
    parameters = _tags(
        f'<{mark}parameter name="{{key}}" string="{{is_string}}">{{value}}</{mark}parameter>\n'
    )
    return (
        f'<{mark}{list_name}>\n<{mark}invoke name="book">\n{parameters}</{mark}invoke>\n'
        f'<{mark}invoke name="book_now">\n</{mark}invoke>\n</{mark}{list_name}>'
    )


EXAMPLES = {
    "hermes": '<tool_call>\n{"name": "book", "arguments": ' + _JSON + "}\n</tool_call>\n"
    '<tool_call>\n{"name": "book_now", "arguments": {}}\n</tool_call>',
    "llama3": '{"name": "book", "parameters": ' + _JSON + "}",
    "mistral": "[TOOL_CALLS]" + _LIST,
    "mistral_args": f"[TOOL_CALLS]book[ARGS]{_JSON}[TOOL_CALLS]book_now[ARGS]{{}}",
    "granite": "<|tool_call|>" + _LIST,
    "phi4_mini": f"<|tool_call|>{_LIST}<|/tool_call|>",
    "nemotron": f"<TOOLCALL>{_LIST}</TOOLCALL>",
    "deepseek_r1": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>book\n"
    f"```json\n{_JSON}\n```"
    "<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>book_now\n```json\n{}\n```"
    "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "deepseek_v3_1": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>book<｜tool▁sep｜>"
    f"{_JSON}<｜tool▁call▁end｜>"
    "<｜tool▁call▁begin｜>book_now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.book:0<|tool_call_argument_begin|>"
    f"{_JSON}<|tool_call_end|><|tool_call_begin|>functions.book_now:1<|tool_call_argument_begin|>{{}}"
    "<|tool_call_end|><|tool_calls_section_end|>",
    "harmony": f"<|channel|>commentary to=functions.book <|constrain|>json<|message|>{_JSON}",
    "cohere": _ACTIONS,
    "cohere_north": _ACTIONS,
    "qwen_xml": "<tool_call>\n<function=book>\n"
    + _tags("<parameter={key}>\n{value}\n</parameter>\n").replace("true", "True")
    + "</function>\n</tool_call>\n<tool_call>\n<function=book_now>\n</function>\n</tool_call>",
    "seed_oss": "<seed:tool_call>\n<function=book>\n"
    + _tags("<parameter={key}>{value}</parameter>\n")
    + "</function>\n</seed:tool_call>\n<seed:tool_call>\n<function=book_now>\n</function>\n</seed:tool_call>",
    "glm_4_5": "<tool_call>book\n"
    + _tags("<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n")
    + "</tool_call>\n<tool_call>book_now\n</tool_call>",
    "glm_4_7": "<tool_call>book"
    + _tags("<arg_key>{key}</arg_key><arg_value>{value}</arg_value>")
    + "</tool_call><tool_call>book_now</tool_call>",
    "minimax": '<minimax:tool_call>\n<invoke name="book">\n'
    + _tags('<parameter name="{key}">{value}</parameter>\n')
    + '</invoke>\n<invoke name="book_now">\n</invoke>\n</minimax:tool_call>',
    "minimax_m1": '<tool_calls>\n{"name": "book", "arguments": ' + _JSON + "}\n"
    '{"name": "book_now", "arguments": {}}\n</tool_calls>',
    "deepseek_v3_2": _dsml("function_calls"),
    "deepseek_v4": _dsml("tool_calls"),
    "deepseek_v4_1": _dsml("calls", mark="｜DSML｜ "),
    "gemma4": '<|tool_call>call:book{berth:<|"|>12<|"|>,crew:[{name:null}],days:12,'
    'harbour:<|"|>O"ban\n<b><|"|>,tidal:true}<tool_call|><|tool_call>call:book_now{}<tool_call|>',
    "lfm2": f"<|tool_call_start|>[{_PYTHON}, book_now()]<|tool_call_end|>",
    "olmo3": f"<function_calls>{_PYTHON}\nbook_now()</function_calls>",
    "pythonic": f"[{_PYTHON}, book_now()]",
}
