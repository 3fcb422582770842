import asyncio
import json
import signal
import socket
import sqlite3
import subprocess
import sys
from functools import partial

import pytest
from pydantic import BaseModel

from deployments.wire.chat import ChatRequest
from gramserve import Client, ClosedEarlyError, GramserveError
from gramserve.client.question import PASSED_ON, REFUSED
from tests.e2e.server import wait_until

MAP = """
import sys, pydantic, deployments
from gramserve import Client, Quote
assert deployments.IS_MINE and "ray" not in sys.modules
try:
    Client(url=sys.argv[1]).map(["hold"] * 100, pydantic.RootModel[dict], concurrency=3)
except KeyboardInterrupt:
    input()
"""


class Said(BaseModel):
    said: str


def test_ctrl_c_stops_map_and_its_requests_beside_a_users_own_deployments(echo, tmp_path):
    (tmp_path / "deployments.py").write_text("IS_MINE = True")
    with subprocess.Popen([sys.executable, "-c", MAP, echo.url], cwd=tmp_path, stdin=subprocess.PIPE) as job:
        wait_until(lambda: echo.waiting == 3 or job.poll() is not None, "its requests have come")
        job.send_signal(signal.SIGINT)
        wait_until(lambda: not echo.waiting, "they are dropped", 30)
        job.communicate(b"\n")
    assert (job.returncode, len(echo.asked)) == (0, 3)


def test_results_come_while_others_wait_and_leaving_drops_those(echo):
    results = Client(url=f"{echo.url}/v1/").as_completed(["hold", "a", "too long"], Said, progress=False)
    found = dict([next(results), next(results)])
    assert (found[1], found[2].code) == (Said(said="a"), "context_length_exceeded")
    results.close()
    wait_until(lambda: not echo.waiting, "the first is dropped", 30)


def test_a_stream_grows_and_never_shows_half_a_number(echo):
    class Sum(BaseModel):
        name: str
        parts: list[float]

    echo.content = json.dumps({"name": "a12", "parts": [125, -3.5e-10]})
    *earlier, last = Client(url=echo.url).stream("Hi", Sum)
    assert last.value == Sum(name="a12", parts=[125, -3.5e-10])
    assert {each.data.get("name") for each in earlier} == {None, "", "a", "a12"}
    assert {number for each in earlier for number in each.data.get("parts", ())} == {125, -3.5e-10}


async def test_a_busy_server_a_dead_ingress_and_a_broken_stream_are_tried_again(echo):
    client = Client(url=echo.url)
    echo.problems = [429, 500]
    assert await client.parse_async("a", Said) == Said(said="a")
    echo.problems = [None]
    assert [each async for each in client.stream_async("b", Said)][-1].value == Said(said="b")
    assert echo.asked == [*"aaabb"]


def test_an_address_that_never_answered_fails_without_waiting():
    with socket.socket() as unheard, pytest.raises(GramserveError, match="No server answers"):
        unheard.bind(("127.0.0.1", 0))
        Client(url=f"127.0.0.1:{unheard.getsockname()[1]}").parse("a", Said)


def test_inputs_may_come_from_a_cursor_or_from_the_client_itself(echo):
    client = Client(url=echo.url)
    rows = sqlite3.connect(":memory:").execute("select 'a' union select 'b'")
    first = client.as_completed((text for [text] in rows), Said, concurrency=1, progress=False)
    assert client.map((answer.said * 2 for _, answer in first), Said, progress=False) == [
        Said(said="aa"),
        Said(said="bb"),
    ]


def test_a_validator_that_calls_the_client_is_refused(echo):
    class Checked(Said):
        def model_post_init(self, _):
            Client(url=echo.url).parse("b", Said)

    with pytest.raises(RuntimeError, match="wait for itself"):
        Client(url=echo.url).parse("a", Checked)


async def test_a_slow_server_is_waited_for_and_a_silent_one_is_not(echo, monkeypatch):
    monkeypatch.setattr("gramserve.transport.servers._PROBE_INTERVAL_S", 1)
    client = Client(url=echo.url, patience_s=0)
    await client.parse_async("a", Said)
    answer = asyncio.create_task(client.parse_async("hold", Said))
    await asyncio.to_thread(wait_until, lambda: echo.probes > 1, "it has been probed twice", 60)
    echo.is_frozen = True
    with pytest.raises(GramserveError, match="was lost"):
        await answer


def streamed(client, *arguments, **keywords):
    return list(client.stream(*arguments, **keywords))[-1].value


def mapped(client, text, kind, **keywords):
    [answer] = client.map([text], kind, progress=False, **keywords)
    if isinstance(answer, Exception):
        raise answer
    return answer


@pytest.fixture(params=[Client.parse, streamed, mapped])
def ask(request, echo):
    return partial(request.param, Client(url=echo.url))


@pytest.mark.parametrize(
    ("keywords", "temperature"),
    [
        ({}, 0),
        ({"temperature": None, "seed": 1, "n": 1}, 0),
        ({"temperature": 0.5}, 0.5),
        ({"top_k": 5}, None),
    ],
)
def test_it_is_greedy_unless_asked_to_sample(echo, ask, keywords, temperature):
    ask("a", Said, **keywords)
    assert (echo.body.get("temperature"), echo.body["on_max_tokens"]) == (temperature, "close")


@pytest.mark.parametrize("keyword", ["system", "instructions"])
def test_a_system_message_comes_first(echo, ask, keyword):
    ask("a", Said, **{keyword: "Be brief."})
    turns = ChatRequest.parse(echo.body).turns()
    assert [(each.role, each.text) for each in turns] == [("system", "Be brief."), ("user", "a")]


def test_a_timeout_ends_the_request_and_its_retries(echo, ask):
    with pytest.raises(GramserveError, match=r"in 0\.2 s"):
        ask("hold", Said, timeout=0.2)
    wait_until(lambda: not echo.waiting, "it is dropped", 30)
    echo.problems = [429] * 100
    with pytest.raises(GramserveError, match=r"in 0\.1 s"):
        ask("a", Said, timeout=0.1)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"max_retries": 2}, "`max_retries` is neither"),
        ({"temprature": 1}, "Did you mean `temperature`"),
        ({"n": 2}, "one answer"),
        ({"stream": True}, "The method decides"),
        ({"logprobs": True}, "fields=True"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "no tool calls"),
        ({"timeout": (1, 2)}, "seconds"),
    ],
)
def test_a_keyword_that_would_do_nothing_is_refused_before_any_request(echo, ask, keywords, cause):
    with pytest.raises(TypeError, match=cause):
        ask("a", Said, **keywords)
    assert not echo.asked


def test_each_field_of_a_chat_request_is_passed_on_or_refused():
    assert ChatRequest.model_fields.keys() - PASSED_ON - REFUSED.keys() == set()


LIST = {"type": "array", "items": Said.model_json_schema()}


@pytest.mark.parametrize(
    ("kind", "value"),
    [(list[Said], Said(said="a")), (LIST, {"said": "a"}), ({"name": "l", "schema": LIST}, {"said": "a"})],
)
def test_it_takes_a_list_of_models_or_a_schema(echo, ask, kind, value):
    echo.content = '[{"said": "a"}]'
    assert ask("a", kind) == [value]
    assert json.loads(ChatRequest.parse(echo.body).constraint("refuse").text)["type"] == "array"


@pytest.mark.parametrize("kind", [[Said], Said(said="a"), json.dumps(LIST)])
def test_a_kind_that_is_no_type_is_refused(echo, kind):
    with pytest.raises(TypeError, match=r"list\[Model\]"):
        Client(url=echo.url).parse("a", kind)


@pytest.mark.parametrize("status", ["closed_early", "substituted", "truncated"])
@pytest.mark.parametrize("kind", [Said, {"type": "object"}])
def test_a_changed_answer_is_returned_only_on_request(echo, ask, kind, status):
    echo.status = status
    with pytest.raises(ClosedEarlyError, match=status):
        ask("a", kind)
    assert dict(ask("a", kind, allow_closed_early=True)) == {"said": "a"}


def test_extract_takes_a_path_bytes_or_a_text(echo, tmp_path):
    (path := tmp_path / "a.pdf").write_text("file")
    client, schema = Client(url=echo.url), {"type": "object"}
    answer = client.extract([path, str(path), b"bytes", "See\na.pdf"], schema, instructions="All")
    assert answer.value == {"said": ["All", "file", "file", "bytes", "See\na.pdf"]}
    assert (list(answer.fields), echo.body["schema"]) == (["/said"], schema)
    with pytest.raises(FileNotFoundError):
        client.extract("absent.pdf", schema)
    echo.status = "closed_early"
    with pytest.raises(ClosedEarlyError):
        client.extract("text", schema)
