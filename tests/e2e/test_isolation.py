"""One request cannot hurt another."""

from concurrent.futures import ThreadPoolExecutor, as_completed, wait

import httpx
import pytest

from tests.e2e.bodies import chat, endless
from tests.e2e.server import suspended

CHAT = "/v1/chat/completions"
# Each pattern takes hundreds of states, and no two are alike.
SLOW_SCHEMA = {
    "properties": {f"p{i}": {"type": "string", "pattern": f"x[xy]{{7}}{i}"} for i in range(10_000)}
}


def assert_the_slot_is_free(http):
    assert http.post(CHAT, json=chat(model="org/one-slot", max_tokens=1)).status_code == 200


def test_a_compile_is_killed_while_others_are_served(http):
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(http.post, CHAT, json=chat(guided_json=SLOW_SCHEMA))
        assert http.post(CHAT, json=chat(regex="during")).status_code == 200
        assert slow.result().status_code == 400
        assert slow.result().json()["error"]["code"] == "compile_timeout"
    assert http.post(CHAT, json=chat(regex="after")).status_code == 200


def test_a_repeated_schema_makes_no_trip_to_the_pool(server, http):
    body = chat(guided_json={"const": "again"})
    assert http.post(CHAT, json=body).status_code == 200
    with suspended(server.replicas("compilers")):
        assert http.post(CHAT, json=body, timeout=20).status_code == 200
        with pytest.raises(httpx.ReadTimeout):
            http.post(CHAT, json=chat(guided_json={"const": "new"}), timeout=1)


def test_a_shared_compile_outlives_the_client_that_began_it(server, http):
    body = chat(guided_json={"const": "shared"})
    with ThreadPoolExecutor() as threads:
        with suspended(server.replicas("compilers")):
            first = threads.submit(http.post, CHAT, json=body, timeout=2)
            wait([first], timeout=1)
            second = threads.submit(http.post, CHAT, json=body)
            assert isinstance(first.exception(), httpx.ReadTimeout)
            wait([second], timeout=1)
        assert second.result().status_code == 200


def test_leaving_a_stream_frees_the_slot(http):
    with http.stream("POST", CHAT, json=endless(stream=True)) as reply:
        assert next(reply.iter_lines()).startswith("data: ")
    assert_the_slot_is_free(http)


def test_leaving_an_unstreamed_request_frees_the_slot(http):
    with pytest.raises(httpx.ReadTimeout):
        http.post(CHAT, json=endless(), timeout=2)
    assert_the_slot_is_free(http)


def test_cancelling_a_handles_stream_frees_the_slot(handle, http):
    chunks = handle.options(stream=True).chat_stream.remote(endless())
    next(chunks)
    chunks.cancel()
    assert_the_slot_is_free(http)


def test_a_client_that_does_not_read_holds_no_slot(http):
    body = chat(
        model="org/one-slot", min_tokens=40, max_tokens=40, logprobs=True, top_logprobs=20, stream=True
    )
    with http.stream("POST", CHAT, json=body):
        assert_the_slot_is_free(http)


def test_overload_is_told_when_to_retry(http):
    body = chat(model="org/one-slot", max_tokens=2)
    with ThreadPoolExecutor(40) as threads:
        with http.stream("POST", CHAT, json=endless(stream=True)):
            replies = [threads.submit(http.post, CHAT, json=body) for _ in range(40)]
            refused = next(as_completed(replies)).result()
        assert {reply.result().status_code for reply in replies} == {200, 429}
    assert (refused.json()["error"]["code"], refused.headers["Retry-After"]) == ("overloaded", "2")
