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


def _cohere(start, end, ending=""):
    return (
        _TOOLS + "{% set ns = namespace(n=0) %}{% for m in messages %}<turn>{% if m.tool_calls %}"
        "<|START_THINKING|>{{ m.tool_plan }}<|END_THINKING|><|START_ACTION|>[{% for c in m.tool_calls %}"
        "{{ {'tool_call_id': ns.n | string, 'tool_name': c.function.name, 'parameters': c.function.arguments}"
        " | tojson }}{% set ns.n = ns.n + 1 %}{% endfor %}]<|END_ACTION|>"
        f"{{% else %}}{start}{{{{ m.content }}}}{end}{{% endif %}}<end>{{% endfor %}}<turn>{ending}"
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
    "minimax_m1": _template(
        "<tool_calls>\n{% for c in m.tool_calls %}{{ c.function | tojson }}\n{% endfor %}</tool_calls>"
    ),
    "cohere": _cohere("<|START_RESPONSE|>", "<|END_RESPONSE|>", "{{ '<|START_RESPONSE|>' if not tools }}"),
    "cohere_north": _cohere("<|START_TEXT|>", "<|END_TEXT|>", "<|START_THINKING|>"),
    "unknown": _template("{% for c in m.tool_calls %}CALL {{ c.function | tojson }}{% endfor %}"),
    "plain": "{% for m in messages %}"
    "{{ raise_exception('Roles alternate') if (m.role == 'user') != loop.index % 2 }}"
    "<turn>{{ m.content }}<end>{% endfor %}<turn><think>\n{# It never writes </think>. #}",
}

OTHER_TEMPLATES = {
    "kimi": _template(
        "<|tool_calls_section_begin|>{% for c in m.tool_calls %}<|tool_call_begin|>{{ c.id }}"
        "<|tool_call_argument_begin|>{{ c.function.arguments | tojson }}<|tool_call_end|>{% endfor %}",
        result="{{ m.tool_call_id }} gave {{ m.content }}",
    ),
    "harmony": "Reasoning: {{ reasoning_effort or 'medium' }}" + _TOOLS + "{% for m in messages %}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "<|start|>{{ m.role }}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    " to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<end>"
    "{% else %}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}<|start|>assistant",
    "phi4_mini": "{% for m in messages %}<turn>{{ m.role }}: {{ m.content }}"
    "{{ ' Tools: ' + m.tools if m.tools }}<end>{% endfor %}<turn>assistant: ",
    "cohere_opened": _cohere("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_RESPONSE|>"),
    "opt_in": _template("", ending="{{ 'Think first, and end that with </think>.' if thinking }}"),
    "channel": "{% for m in messages %}<turn>"
    "{% if m.reasoning %}<|channel>thought\n{{ m.reasoning }}\n<channel|>{% endif %}{{ m.content }}<end>"
    "{% endfor %}<turn>{{ '<|channel>thought\n<channel|>' if not enable_thinking }}",
    "spaced": "{% for m in messages %}<turn>{% if m.role == 'assistant' %}<think>\n{{ m.reasoning_content }}"
    "\n</think>\n\n{% endif %}{{ m.content }}<end>{% endfor %}<turn>",
    "bare": "{% for m in messages %}<turn>{{ m.content }}<end>{% endfor %}<turn>",
}

CONTROL_TOKENS = ["<end>", "<turn>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>", "[THINK]", "[/THINK]"]
TEXT_TOKENS = ["<tool_call>", "</tool_call>", "<think>", "</think>", '"}}']


def family_tokenizer(family, control_tokens=(), words=()):
    tokenizer = byte_tokenizer()
    special = [*CONTROL_TOKENS[1:], *control_tokens]
    tokenizer.add_special_tokens({"eos_token": "<end>", "additional_special_tokens": special})
    tokenizer.add_tokens([token for token in (*TEXT_TOKENS, *words) if token not in special])
    tokenizer.chat_template = (TEMPLATES | OTHER_TEMPLATES)[family]
    return tokenizer


def save_family(family, folder, control_tokens=(), words=()):
    """All of a model's folder but its weights."""
    family_tokenizer(family, control_tokens, words).save_pretrained(folder)
    sizes = {
        "max_position_embeddings": 4096,
        "vocab_size": TINY_SHAPE["vocab_size"] + len(control_tokens) + len(words),
    }
    AutoConfig.for_model("llama", **TINY_SHAPE | sizes).save_pretrained(folder)
    return str(folder)
