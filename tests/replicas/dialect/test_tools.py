import re

import pytest

from replicas.dialect.call_ids import as_call_id, new_call_id
from replicas.dialect.families import CALL_FORMATS, CALL_MARKERS
from replicas.dialect.message import Call, Function, Message
from replicas.dialect.prompts import PromptEncoder, PromptError
from tests.replicas.families import TEMPLATES, family_tokenizer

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
    assert dialect.template_knows_tools == (family in CALL_FORMATS)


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
        ids = encoder.chat(chat, {}, [Function("tide", word, {"description": word})])
        return ids.count(tokenizer.eos_token_id)

    tokenizer = family_tokenizer(family)
    encoder = PromptEncoder(tokenizer, 4096)
    assert ends("<end>") == ends("harmless")


def test_a_control_token_in_a_tools_key_is_refused():
    with pytest.raises(PromptError, match="control token <end>"):
        prompt("hermes", tools=[Function("tide", "", {"properties": {"<end>": {}}})])


def test_the_vocabulary_knows_every_marker_of_every_format():
    assert set(re.findall(r"<[|/a-z_]+>|\[[A-Z_]+\]", repr(CALL_FORMATS))) == set(CALL_MARKERS)
