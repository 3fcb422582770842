"""A number that the schema bars becomes the nearest allowed one, in an answer, a stream and a call."""

import json

import pytest

from tests.deployments.conversations.replies import chat
from tests.deployments.conversations.test_fields import holding
from tests.deployments.conversations.tools import tool

MONEY = {"type": "number", "multipleOf": 0.01}
CASES = [
    (MONEY, "3.459", 3.46),
    (MONEY, "0.125", 0.13),
    (MONEY, "-0.125", -0.13),
    (MONEY, "9.999", 10),
    (MONEY, "0.004", 0),
    (MONEY, "1.5e-3", 0),
    (MONEY, "12.30", 12.3),
    (MONEY, "1,250.50", 1250.5),
    ({"type": "number", "multipleOf": 0.25}, "2.6", 2.5),
    ({"type": "integer"}, "2.7", 3),
    ({"type": "integer"}, "0.6", 1),
    ({"type": "number"}, "0." + "142857" * 20, 1 / 7),
    ({"type": "number"}, "0." + "0" * 25 + "3", 3e-26),
    ({"type": "integer"}, "-12.2", -12),
    ({"type": "integer"}, "9400111899223197428490", 9400111899223197428490),
    ({"type": "integer", "multipleOf": 12}, "25", 24),
    ({"type": "integer", "maximum": 100}, "250", 100),
    ({"type": "number", "maximum": 100}, "250.5", 100),
    ({"type": "number", "minimum": 0}, "-12.5", 0),
    ({"type": "number", "minimum": 10}, "2.5", 10),
]


def content_of(stage, script, schema):
    content, _, reason, status = chat(stage("bare"), script, guided_json=schema, tools=[])
    assert (reason, status) == ("stop", "satisfied")
    return json.loads(content)


@pytest.mark.parametrize(("schema", "written", "nearest"), CASES)
def test_a_barred_number_becomes_the_nearest(stage, schema, written, nearest):
    assert content_of(stage, written, schema) == nearest
    assert content_of(stage, f'{{"a": {written}}}', holding(schema)) == {"a": nearest}


@pytest.mark.parametrize(
    ("tool_format", "script"),
    [
        ("hermes", '<tool_call>\n{"name": "pay", "arguments": {"a": 3.459}}\n</tool_call>'),
        ("pythonic", "[pay(a=3.459)]"),
        ("glm_4_7", "<tool_call>pay<arg_key>a</arg_key><arg_value>3.459</arg_value></tool_call>"),
    ],
)
def test_an_argument_is_rounded_in_every_notation(stage, tool_format, script):
    speaker = stage("bare", tool_format=tool_format)
    _, [(_, arguments)], *ending = chat(
        speaker, script, tools=[tool("pay", holding(MONEY))], parallel_tool_calls=False
    )
    assert (json.loads(arguments), ending) == ({"a": 3.46}, ["tool_calls", "satisfied"])


def test_a_rounded_number_is_not_passed_as_the_models(stage):
    [choice] = stage("bare").run('{"a": 3.459}', guided_json=holding(MONEY), fields=True)[0]["choices"]
    [field] = choice["fields"]
    assert (field["origin"], field["confidence"] < 0.01) == ("overruled", True)


@pytest.mark.parametrize(
    ("name", "text"),
    [("idn-email", "jürgen@müller.de"), ("idn-hostname", "müller.de"), ("idn-email", "用户@例子.广告")],
)
@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_international_names_are_written_as_they_are(stage, name, text, ensure_ascii):
    script = json.dumps({"a": text}, ensure_ascii=ensure_ascii)
    assert content_of(stage, script, holding({"type": "string", "format": name})) == {"a": text}
