import json

import pytest

from deployments.dialect.message import Message
from deployments.dialect.schema_hint import with_schema_hint

CHAT = [Message("user", "first"), Message("user", "second"), Message("assistant", "so")]


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        ({"type": "integer"}, True),
        ({"description": "A port"}, True),
        ({"type": "object"}, False),
        (True, False),
    ],
)
def test_auto_shows_a_sketch_if_there_is_anything_to_say(schema, shown):
    assert (with_schema_hint(CHAT, json.dumps(schema), "", "auto") != CHAT) == shown


def test_the_schema_joins_the_last_user_turn():
    first, second, third = with_schema_hint(CHAT, '{"type":"null"}', "", True)
    assert [first, third] == [CHAT[0], CHAT[2]]
    assert second.content.startswith("second\n\n") and second.content.endswith('{"type":"null"}')


def test_a_chat_without_a_user_turn_gets_one():
    assert [m.role for m in with_schema_hint([Message("system", "x")], "true", "", True)] == [
        "system",
        "user",
    ]


def test_false_hides_even_descriptions():
    assert with_schema_hint(CHAT, '{"description":"A port"}', "A harbour", False) == CHAT
