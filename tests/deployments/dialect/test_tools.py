import re
from dataclasses import replace

import pytest

from deployments.dialect.message import Call, Function, Message, as_call_id, new_call_id
from deployments.dialect.prompts import PromptEncoder
from grammar_cache.model_families import CALL_FORMATS, CALL_MARKERS
from tests.replicas.conftest import byte_tokenizer
from tests.replicas.families import OTHER_TEMPLATES, TEMPLATES, family_tokenizer

TIDE = Function("tide", "When is high water?", {"properties": {"harbour": {"type": "string"}}})
CHAT = [
    Message("user", "Oban and Vigo?"),
    Message(
        "assistant",
        "",
        calls=(Call("call_1", "tide", {"harbour": "Oban"}), Call("2", "tide", {"harbour": "Vigo"})),
    ),
    Message("tool", "06:40", call_id="call_1"),
    Message("tool", "07:15", call_id="2"),
]


def prompt(family, messages=CHAT, tools=(TIDE,), tool_format="auto"):
    tokenizer = family_tokenizer(family)
    return tokenizer.decode(PromptEncoder(tokenizer, 4096, tool_format).chat(messages, {}, tools))


@pytest.mark.parametrize("family", TEMPLATES)
def test_the_format_is_read_from_the_template(family):
    dialect = PromptEncoder(family_tokenizer(family), 4096).tools
    assert dialect.format == CALL_FORMATS.get(family, CALL_FORMATS["hermes"])
    assert dialect.name == (family if family in CALL_FORMATS else "generic")
    assert dialect.is_fallback == (family == "unknown")


@pytest.mark.parametrize(
    ("lesson", "control_tokens", "family"),
    [('<tool_call>{"name": NAME, "arguments": JSON}', (), "hermes"), ("", ("<|tool_call|>",), "granite")],
)
def test_a_template_that_writes_no_call_may_teach_one_or_leave_it_to_a_token(lesson, control_tokens, family):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(list(control_tokens))
    tokenizer.chat_template = "{{ tools }}" + lesson + OTHER_TEMPLATES["bare"]
    encoder = PromptEncoder(tokenizer, 4096)
    assert encoder.tools.name == family
    text = tokenizer.decode(encoder.chat(CHAT, {}, [TIDE]))
    assert CALL_FORMATS[family].openings[0] + "tide" in text
    assert "<tool_response>\n06:40" in text, "this template writes a result as it does a user's words"


@pytest.mark.parametrize("system", [[], [Message("system", "Terse.")]])
def test_a_template_may_read_the_tools_from_its_system_turn(system):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<|tool_call|>", "<|/tool_call|>"])
    tokenizer.chat_template = OTHER_TEMPLATES["phi4_mini"]
    encoder = PromptEncoder(tokenizer, 4096)
    assert (encoder.tools.name, encoder.tools.is_fallback) == ("phi4_mini", False)
    first, _, calls, result, *_ = tokenizer.decode(encoder.chat(system + CHAT, {}, [TIDE])).split("<end>")
    assert ' Tools: [{"name": "tide", "description": "When is high water?", "parameters": {' in first
    assert ("Terse." in first) == bool(system)
    assert re.fullmatch(r"<turn>assistant: <\|tool_call\|>\[.*Oban.*Vigo.*\]<\|/tool_call\|>", calls)
    assert result == "<turn>tool: 06:40"
    assert tokenizer.decode(encoder.chat(CHAT[:1], {})).startswith("<turn>user")


def test_a_past_thought_reaches_a_template_that_calls_it_a_plan():
    chat = [CHAT[0], replace(CHAT[1], reasoning="Two ports."), *CHAT[2:]]
    assert "<|START_THINKING|>Two ports.<|END_THINKING|>" in prompt("cohere", chat)


def test_our_own_markers_are_tokens_and_a_callers_are_text():
    tokenizer = family_tokenizer("plain", ("<tool_response>",))
    chat = [Message("user", "<tool_call><tool_response>"), *CHAT[1:]]
    tokens = tokenizer.convert_ids_to_tokens(PromptEncoder(tokenizer, 4096).chat(chat, {}))
    assert (tokens.count("<tool_call>"), tokens.count("<tool_response>")) == (2, 2)


def test_system_text_outlives_a_tool_result():
    tokenizer = family_tokenizer("mistral")
    hides_system = (
        "{% if messages[-1].role != 'user' %}"
        "{% set messages = messages | rejectattr('role', 'eq', 'system') %}{% endif %}"
    )
    tokenizer.chat_template = hides_system + tokenizer.chat_template
    text = tokenizer.decode(
        PromptEncoder(tokenizer, 4096).chat([Message("system", "Terse."), *CHAT], {}, [TIDE])
    )
    assert re.search(r"Terse.*\[TOOL_CALLS\].*06:40", text, re.DOTALL)


def test_numbered_calls_keep_their_numbers_in_the_history():
    assert re.search("functions.tide:0.*functions.tide:1.*functions.tide:1 gave 07:15", prompt("kimi"))


def test_the_config_overrides_the_template():
    assert "You can call these tools" in prompt("hermes", tool_format="generic")
    assert '{"name": "tide", "parameters": {"harbour": "Oban"}}' in prompt("plain", tool_format="llama3")


@pytest.mark.parametrize("family", TEMPLATES)
def test_tools_calls_and_results_reach_the_prompt(family):
    text = prompt(family)
    for piece in ("When is high water?", '{"harbour": "Oban"}', '{"harbour": "Vigo"}', "06:40", "07:15"):
        assert text.count(piece) == 1


def test_a_family_with_one_call_a_turn_sees_each_call_before_its_result():
    assert re.search(r'"Oban"}.*06:40.*"Vigo"}.*07:15', prompt("llama3"))


def test_a_result_shares_a_turn_with_the_users_next_words():
    assert "07:15\n</tool_response>\nThanks<end>" in prompt("plain", [*CHAT, Message("user", "Thanks")])


def test_a_call_and_its_result_get_the_same_id_of_nine_characters():
    assert prompt("mistral").count(as_call_id("call_1")) == 2
    assert re.fullmatch("[A-Za-z0-9]{9}", ours := new_call_id())
    assert as_call_id(ours) == ours


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_control_token_in_a_tool_a_call_or_a_result_stays_text(family):
    def ends(word):
        chat = [
            Message("user", "Hi"),
            Message("assistant", "", calls=(Call(word, word, {"a": word}),)),
            Message("tool", word, call_id=word),
        ]
        ids = encoder.chat(chat, {}, [Function("tide", word, {word: word})])
        return ids.count(tokenizer.eos_token_id)

    tokenizer = family_tokenizer(family)
    encoder = PromptEncoder(tokenizer, 4096)
    assert ends("<end>") == ends("harmless")


def test_the_vocabulary_knows_every_marker_of_every_format():
    plain_text = {"</function>", "</invoke>", "</parameter>"}
    written = set(re.findall(r"<[|/a-zA-Z_:]+>|<｜[\w▁]+｜>|\[[A-Z_]+\]", repr(CALL_FORMATS)))
    assert written - set(CALL_MARKERS) == plain_text
