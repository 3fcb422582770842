from unittest.mock import Mock

import httpx
import pytest

from deployments.config import AppConfig
from deployments.ingress.http import HttpIngress

CHAT = "/v1/chat/completions"
ALLOW = "Access-Control-Allow-Origin"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-any"}
LISTED = ["HTTPS://App.example:443/", "app://notes"]


@pytest.mark.parametrize(
    "origin",
    [
        *("https://other.example", "null", "", "http://app.example", "https://app.example:8443"),
        *("http://localhost.example", "http://127.0.0.1.example", "http://localhost@example", "http://[::2]"),
    ],
)
async def test_without_a_key_another_sites_page_runs_nothing(serving, origin):
    ingress, _, http = serving(allowed_origins=LISTED)
    for reply in (
        await http.post(CHAT, content="{}", headers={"Origin": origin, "Content-Type": "text/plain"}),
        await http.options(CHAT, headers={"Origin": origin, **PREFLIGHT}),
    ):
        assert (reply.status_code, reply.json()["error"]["code"]) == (403, "origin_not_allowed")
        assert ALLOW not in reply.headers
    assert ingress.bodies == []
    assert (await http.post(CHAT, json={})).status_code == 200


@pytest.mark.parametrize("key", [None, "key"])
@pytest.mark.parametrize(
    "origin",
    ["https://app.example", "app://notes", "http://localhost:3000", "http://127.0.0.2", "http://[::1]:80"],
)
async def test_an_allowed_page_can_read_answers_streams_and_errors(serving, key, origin):
    _, _, http = serving(key, allowed_origins=LISTED)
    http.headers["Origin"] = origin
    replies = [await http.options(CHAT, headers=PREFLIGHT), await http.post(CHAT, json={})]
    http.headers["Authorization"] = "Bearer key"
    replies += [await http.post(CHAT, content=body) for body in ("{}", '{"stream": true}', "{")]
    replies += [await http.get("/v1/none")]
    assert [reply.status_code for reply in replies] == [200, 401 if key else 200, 200, 200, 400, 404]
    assert {reply.headers[ALLOW] for reply in replies} == {origin}
    assert replies[0].headers["Access-Control-Allow-Headers"] == "authorization,x-any"
    assert "Retry-After" in replies[1].headers["Access-Control-Expose-Headers"]


async def test_a_key_serves_any_origin_but_only_a_listed_one_gets_cors(serving):
    headers = {"Origin": "https://other.example", "Authorization": "Bearer key"}
    for listed, allowed in ([], None), (["*"], headers["Origin"]):
        reply = await serving("key", allowed_origins=listed)[2].post(CHAT, json={}, headers=headers)
        assert (reply.status_code, reply.headers.get(ALLOW)) == (200, allowed)


@pytest.mark.parametrize(("sent", "status"), [("Bearer clé", 200), ("bearer   clé ", 200), ("Bearer ", 401)])
async def test_whitespace_around_a_key_is_ignored(serving, sent, status):
    reply = await serving(" clé\r\n")[2].post(CHAT, json={}, headers={"Authorization": sent.encode()})
    assert reply.status_code == status


@pytest.fixture
def start(monkeypatch):
    """Runs the constructor's check as a replica would, behind proxies on `host`."""

    def started(key, host, has_route=True, needs_key=False, **args):
        monkeypatch.delenv("GRAMSERVE_API_KEY", raising=False)
        if key is not None:
            monkeypatch.setenv("GRAMSERVE_API_KEY", key)
        monkeypatch.setattr("deployments.ingress.http.http_host", lambda: host)
        monkeypatch.setattr("deployments.ingress.http.has_http_route", lambda: has_route)
        monkeypatch.setattr("deployments.ingress.http.Ingress.__init__", lambda *_: None)
        return HttpIngress([], [], Mock(), AppConfig(models=[{"id": "a"}], **args), [], needs_key)

    return started


@pytest.mark.parametrize(
    ("key", "host", "cause"),
    [
        (None, "0.0.0.0", "listen on '0.0.0.0'"),
        (None, "", "listen on ''"),
        (None, "10.0.0.5", "listen on"),
        (" \n", "::", "listen on"),
        ("", "::1", "is empty"),
    ],
)
def test_an_unguarded_server_starts_only_if_that_is_meant(start, key, host, cause):
    with pytest.raises(RuntimeError, match=cause):
        start(key, host)
    start(key, host, allow_no_key=True)


@pytest.mark.parametrize(("key", "host"), [(None, "127.0.0.1"), (None, "localhost"), ("key", "0.0.0.0")])
def test_loopback_or_a_key_is_guard_enough(start, key, host):
    start(key, host)


def test_a_replica_on_a_node_that_lacks_the_key_refuses_to_start(start):
    with pytest.raises(RuntimeError, match="not on this node"):
        start(None, "127.0.0.1", needs_key=True, allow_no_key=True)


async def test_an_ingress_for_handles_starts_and_stays_shut_if_it_gets_a_route(start):
    ingress = start(None, "0.0.0.0", has_route=False)
    ingress._metrics = Mock()
    transport = httpx.ASGITransport(ingress.__serve_build_asgi_app__())
    reply = await httpx.AsyncClient(transport=transport).post(f"http://localhost{CHAT}", json={})
    assert (reply.status_code, "allow_no_key" in reply.text) == (401, True)


@pytest.mark.parametrize(("host", "status"), [("10.0.0.5:8000", 200), ("rebound.example:8000", 403)])
async def test_the_servers_own_page_may_call_it_by_address_but_not_by_any_name(serving, host, status):
    *_, client = serving()
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert (await client.post("/v1/chat/completions", json={}, headers=headers)).status_code == status
