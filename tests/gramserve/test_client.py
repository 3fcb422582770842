import asyncio
import json
import signal
import socket
import sqlite3
import subprocess
import sys

import pytest
from pydantic import BaseModel

import deployments.client
import deployments.errors
from gramserve import Client, GramserveError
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


def test_the_released_names_are_the_same_classes():
    assert (deployments.client.Client, deployments.errors.GramserveError) == (Client, GramserveError)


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

    content = json.dumps({"name": "a12", "parts": [125, -3.5e-10]})
    *earlier, last = Client(url=echo.url).stream("Hi", Sum, content=content)
    assert last.value == Sum(name="a12", parts=[125, -3.5e-10])
    assert {each.data.get("name") for each in earlier} == {None, "", "a", "a12"}
    assert {number for each in earlier for number in each.data.get("parts", ())} == {125, -3.5e-10}


async def test_a_busy_server_a_dead_ingress_and_a_broken_stream_are_tried_again(echo):
    client = Client(url=echo.url)
    echo.troubles = [429, 500]
    assert await client.parse_async("a", Said) == Said(said="a")
    echo.troubles = [None]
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
    monkeypatch.setattr("gramserve.servers._SILENCE_S", 1)
    client = Client(url=echo.url, patience_s=0)
    await client.parse_async("a", Said)
    answer = asyncio.create_task(client.parse_async("hold", Said))
    await asyncio.to_thread(wait_until, lambda: echo.probes > 1, "it has been probed twice", 60)
    echo.is_frozen = True
    with pytest.raises(GramserveError, match="was lost"):
        await answer
