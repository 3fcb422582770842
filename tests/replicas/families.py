"""Small tokenizers and chat templates, written to do what each model family's own does with tools."""

from transformers import AutoConfig

from tests.replicas.conftest import TINY_SHAPE, byte_tokenizer

_TOOLS = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
_NINE = "{{ raise_exception('An id has nine characters') if (%s) | length != 9 }}"


def _template(calls, result="{{ m.content }}", ending=""):
    return (
        f"{_TOOLS}{{% for m in messages %}}<turn>{{{{ m.role }}}}: "
        f"{{% if m.role == 'tool' %}}{result}{{% else %}}{{{{ m.content }}}}{{% endif %}}"
        f"{{% if 'tool_calls' in m %}}{calls}{{% endif %}}<end>{{% endfor %}}<turn>assistant: {ending}"
    )


TEMPLATES = {
    "hermes": _template(
        "{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}",
        ending="{{ '<think></think>' if enable_thinking is false }}",
    ),
    "llama3": _template(
        "{{ raise_exception('One call a turn') if m.tool_calls | length != 1 }}"
        "{% set f = m.tool_calls[0].function %}{{ {'name': f.name, 'parameters': f.arguments} | tojson }}"
    ),
    "mistral": _template(
        "[TOOL_CALLS] [{% for c in m.tool_calls %}"
        + _NINE % "c.id"
        + "{{ dict(c.function, id=c.id) | tojson }}"
        "{{ ', ' if not loop.last }}{% endfor %}]",
        result=_NINE % "m.tool_call_id" + "{{ m.tool_call_id }} {{ m.content }}",
    ),
    "mistral_args": _template(
        "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]"
        "{{ c.function.arguments | tojson }}{% endfor %}",
        ending="{# [THINK] and [/THINK] are the model's to write. #}",
    ),
    "xml": _template("{% for c in m.tool_calls %}<tool_call><function={{ c.function.name }}>{% endfor %}"),
    "plain": "{% for m in messages %}"
    "{{ raise_exception('Roles alternate') if (m.role == 'user') != loop.index % 2 }}"
    "<turn>{{ m.content }}<end>{% endfor %}<turn><think>\n{# It never writes </think>. #}",
}

CONTROL_TOKENS = ["<end>", "<turn>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "[THINK]", "[/THINK]"]
TEXT_TOKENS = ["<tool_call>", "</tool_call>", "<think>", "</think>", '"}}']


def family_tokenizer(family):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<end>", "additional_special_tokens": CONTROL_TOKENS[1:]})
    tokenizer.add_tokens(TEXT_TOKENS)
    tokenizer.chat_template = TEMPLATES[family]
    return tokenizer


def save_family(family, folder):
    """All of a model's folder but its weights."""
    family_tokenizer(family).save_pretrained(folder)
    AutoConfig.for_model("llama", **TINY_SHAPE | {"max_position_embeddings": 4096}).save_pretrained(folder)
    return str(folder)
