import json
import socket
import uuid
from contextlib import ExitStack

import anthropic
import httpx
import jsonschema
import openai
import psutil
import pytest

from deployments.wire.body import MAX_TEXT_BYTES
from tests.e2e.bodies import chat
from tests.e2e.server import API_KEY


@pytest.mark.parametrize("authorization", [b"", b"Bearer wrong", b"Bearer \xe9", API_KEY.encode()])
def test_the_key_guards_the_api_but_not_health(server, authorization):
    with httpx.Client(base_url=server.url, headers={"Authorization": authorization}) as stranger:
        assert stranger.get("/v1/models").status_code == 401
        assert stranger.post("/v1/chat/completions", json=chat()).json()["error"]["code"] == "invalid_api_key"
        assert stranger.get("/health").status_code == 200


def test_every_port_is_on_loopback(server):
    family = {child.pid for child in server.process.children(recursive=True)} | {server.process.pid}
    listening = [c for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN and c.pid in family]
    assert {connection.laddr.ip.removeprefix("::ffff:") for connection in listening} == {"127.0.0.1"}


def test_requests_are_routed_by_model(client):
    assert client.models.list().data[0].dialect == {"tool_format": "generic", "thinking_markers": None}
    assert {model.id: model.max_model_len for model in client.models.list()} == {
        "smol": 8192,
        "org/one-slot": 4096,
        "eyes": 1024,
        "tuned": 1024,
    }
    with pytest.raises(openai.BadRequestError, match="context of 4096"):
        client.completions.create(model="org/one-slot", prompt=[5] * 5000)
    with pytest.raises(openai.NotFoundError, match="smol"):
        client.completions.create(model="other", prompt="a")


@pytest.mark.parametrize(
    ("route", "body", "status", "code"),
    [
        ("chat/completions", b'{"model": ', 400, "invalid_json"),
        ("chat/completions", b"\xff\xfe\xfd", 400, "invalid_json"),
        ("chat/completions", b"[" * 100_000, 400, "invalid_json"),
        ("chat/completions", b'{"n": ' + b"9" * 5000 + b"}", 400, "invalid_json"),
        ("chat/completions", b" " * (MAX_TEXT_BYTES + 1), 413, "body_too_large"),
        ("chat/completions", chat("\ud800"), 400, "invalid_json"),
        ("chat/completions", chat("word " * 500_000), 400, "context_length_exceeded"),
        ("chat/completions", chat(guided_jsn={}, stream=True), 400, "unknown_parameter"),
        ("chat/completions", chat(guided_json={}), 400, "empty_schema"),
        ("constraints/check", chat(), 400, "invalid_request"),
        ("responses", {"model": "smol", "input": "Hi", "conversation": "c"}, 400, "unsupported_parameter"),
        ("responses", {"model": "none", "input": "Hi", "stream": True}, 404, "model_not_found"),
        ("embeddings", {}, 404, "unknown_route"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_get_an_error_body(http, route, body, status, code):
    reply = http.post(f"/v1/{route}", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)
    assert reply.json()["error"].keys() == {"message", "type", "param", "code"}


def test_a_bad_constraint_gets_the_same_400_whole_streamed_or_checked(http):
    body = chat(regex="(")
    replies = [
        http.post("/v1/chat/completions", json=body),
        http.post("/v1/chat/completions", json=body | {"stream": True}),
        http.post("/v1/constraints/check", json=body),
    ]
    assert {(reply.status_code, reply.text) for reply in replies} == {(400, replies[0].text)}
    assert "Traceback" not in replies[0].text


def test_a_stream_ends_with_done(http):
    reply = http.post("/v1/chat/completions", json=chat(max_tokens=1, stream=True))
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    assert reply.text.endswith("}\n\ndata: [DONE]\n\n")


def test_the_openapi_document_describes_the_bodies(http):
    document = http.get("/openapi.json").json()
    content = document["paths"]["/v1/chat/completions"]["post"]["requestBody"]["content"]
    validator = jsonschema.Draft202012Validator(
        {**content["application/json"]["schema"], "components": document["components"]}
    )
    assert validator.is_valid(chat(stop="x", structured_outputs={"json": {"type": "null"}}))
    assert not validator.is_valid(chat(n=0))
    assert not validator.is_valid(chat(structured_outputs={"jsn": {}}))


def test_the_reply_has_the_id_that_the_logs_have(http):
    reply = http.post("/v1/chat/completions", json=chat(max_tokens=1))
    assert reply.json()["id"] == f"chatcmpl-{reply.headers['X-Request-ID']}"


@pytest.mark.parametrize("sent", [b"caf\xe9", "café".encode(), b"a" * 20_000, b"a\tb", b""], ids=len)
def test_an_odd_request_id_is_replaced(http, sent):
    reply = http.post("/v1/chat/completions", json=chat(max_tokens=1), headers={"X-Request-ID": sent})
    assert reply.json()["id"] == f"chatcmpl-{uuid.UUID(reply.headers['X-Request-ID'])}"


def test_the_other_headers_that_serve_reads_need_not_be_text(http):
    names = ["X-Session-Id", "Serve-Multiplexed-Model-Id", "X-Request-Timeout-Seconds"]
    reply = http.get("/v1/models", headers={**dict.fromkeys(names, b"\xe9"), "X-Request-ID": "mine/1"})
    assert (reply.status_code, reply.headers["X-Request-ID"]) == (200, "mine/1")


def test_stalled_uploads_do_not_reach_the_ingress(server, http):
    """They have no key, so the ingress would refuse them at once."""
    start = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{"
    with ExitStack() as stack:
        address = ("127.0.0.1", httpx.URL(server.url).port)
        stalled = [stack.enter_context(socket.create_connection(address)) for _ in range(50)]
        for connection in stalled:
            connection.sendall(start)
        assert server.health() == 200
        assert http.post("/v1/chat/completions", json=chat(max_tokens=1)).status_code == 200
        with pytest.raises(BlockingIOError):
            stalled[0].recv(1, socket.MSG_DONTWAIT)
        stalled[0].sendall(b"}")
        assert stalled[0].recv(12) == b"HTTP/1.1 401"


def test_a_model_may_be_left_out_or_looked_up(client, http):
    assert http.post("/v1/completions", json={"prompt": "a", "max_tokens": 1}).json()["model"] == "smol"
    assert client.models.retrieve("org/one-slot").max_model_len == 4096
    with pytest.raises(openai.NotFoundError, match="smol"):
        client.models.retrieve("other")


def test_anthropics_sdk_counts_thinks_and_reads_errors(server):
    sdk = anthropic.Anthropic(base_url=server.url, api_key=API_KEY, max_retries=0)
    thinking = {"type": "enabled", "budget_tokens": 5}
    asked = {"model": "org/one-slot", "messages": chat()["messages"], "thinking": thinking}
    reply = sdk.messages.create(**asked, max_tokens=50, extra_body={"guided_choice": ["a"], "temperature": 0})
    assert ([block.type for block in reply.content], reply.content[1].text) == (["thinking", "text"], "a")
    counted = sdk.messages.count_tokens(**asked).input_tokens
    assert counted == reply.usage.input_tokens + reply.usage.cache_read_input_tokens
    with pytest.raises(anthropic.AuthenticationError) as caught:
        sdk.with_options(api_key="wrong").messages.count_tokens(**asked)
    assert caught.value.body["error"]["type"] == "authentication_error"
