"""The benchmarks that speak HTTP, against a scripted server."""

import json
import socket
import sys
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
from transformers import AutoTokenizer

from benchmarks import load, peer, receipts
from benchmarks.extraction import __main__ as extraction
from benchmarks.extraction import contracts, ledgers
from benchmarks.generated import GENERATED
from benchmarks.judge import is_valid
from benchmarks.trust import decisions
from tests.benchmarks.runs import printed_rows, write_workload
from tests.conftest import TEST_MODEL


class ScriptedServer(BaseHTTPRequestHandler):
    """Replies as a request's message tells it to, or else with the answer that it has been given for it."""

    def do_GET(self):
        self.send(200, json.dumps({"data": [{"id": "m"}]}))

    def do_POST(self):
        self.server.requests.append(
            request := json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        if self.path.endswith("extract"):
            return self.send(200, json.dumps(self.server.answers["extract"]))
        message = str(request.get("messages", [{}])[-1].get("content"))
        script = (
            message.split() if "flavour" in request else (200, "stop", self.server.answers.get(message, "{}"))
        )
        status, finish_reason, text = script
        usage = {"completion_tokens": 1}
        if request.get("stream"):
            pieces = [
                {"delta": {"content": text[:3]}},
                {"delta": {"content": text[3:]}, "finish_reason": "stop"},
            ]
            chunks = [*({"choices": [each]} for each in pieces), {"choices": [], "usage": usage}]
            return self.send(
                200, "".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]"
            )
        choice = {"finish_reason": finish_reason, "message": {"content": text}}
        return self.send(int(status), json.dumps({"choices": [choice], "usage": usage}))

    def send(self, status, text):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedServer) as server:
        server.requests, server.answers, server.url = [], {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def url(server):
    return f"{server.url}/v1"


@pytest.fixture
def racing(server, monkeypatch):
    """The server stands for both sides. These are the flags that make it the peer."""
    for module in (peer, decisions):
        monkeypatch.setattr(module, "running", lambda *_: nullcontext(psutil.Process()))
        monkeypatch.setattr(module, "OUR_URL", server.url)
    return ["--peer", "other", "--peer-url", server.url, "--model", TEST_MODEL, "--runs", "1"]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(TEST_MODEL)


def test_load_counts_each_outcome(url, tmp_path, capsys):
    scripts = ["200 stop 7", "200 stop 8", "200 length 7", "400 - -", "503 - -", "200 stop 7"]
    workload = write_workload(tmp_path, [(script, {"const": 7}) for script in scripts])
    flags = f"--url {url} --model m --limit 5 --concurrency 2"
    load.main([workload, *flags.split(), "--extra-body", '{"flavour": "plain"}'])
    [server] = printed_rows(capsys)
    assert [server[name] for name in ("valid", "invalid", "truncated", "refused", "5xx")] == ["1"] * 5
    assert server["fields right"] == "0.40"


def test_repaired_answers_are_judged_too(url, tmp_path, capsys):
    workload = write_workload(tmp_path, [(f"200 length {cut}", {"minItems": 2}) for cut in ("[1,2", "[1")])
    load.main([workload, "--url", url, "--model", "m", "--repair", "--extra-body", '{"flavour": "plain"}'])
    [row] = printed_rows(capsys)
    assert [row[name] for name in ("closed", "invalid", "truncated")] == list("110")


def test_a_ledgers_row_is_found_only_on_its_page(server, url, capsys):
    rows = ledgers.ledger(2, 2, seed=0)[1]
    fields = [{"pointer": f"/payments/{index}/reference", "source": {"page": 1}} for index in range(3)]
    server.answers["extract"] = {"value": {"payments": [row.value for row in rows[:3]]}, "fields": fields}
    extraction.main(["--url", url, "--pages", "2", "--rows", "2"])
    [row] = printed_rows(capsys)
    assert (row["found"], row["extra or wrong"]) == ("0.50", "0.25")


def test_a_contracts_labels_are_compared_without_their_spelling():
    answer = {"party": ["ACME, Inc."], "term": "two (2) years", "jurisdiction": "the State of Ohio"}
    expected = {"party": ["Acme"], "term": "2 years", "jurisdiction": "Ohio"}
    assert (
        contracts.labels_of(answer)
        == contracts.labels_of(expected)
        != contracts.labels_of({"party": ["Acme"]})
    )


def test_a_peer_is_fair_if_it_is_about_as_often_right():
    assert peer.fair_peers({"gramserve": 0.8, "a": 0.9, "b": 0.78, "c": 0.7}) == ["a", "b"]
    assert peer.fair_peers({"gramserve": 0.9, "a": 0.75, "b": 0.73, "c": 0.6}) == ["a", "b"]


@pytest.mark.parametrize("name", [each for each in GENERATED if each != "free-text"])
def test_a_generated_request_expects_a_valid_answer(name, tokenizer):
    for case in (GENERATED[name](seed, tokenizer) for seed in range(5)):
        assert is_valid(json.dumps(case.expected), case.schema)


def test_the_race_sends_no_request_twice_and_fills_every_cell(server, racing, tokenizer, tmp_path, capsys):
    for make in GENERATED.values():
        for case in (make(seed, tokenizer) for seed in range(64)):
            server.answers[case.messages[-1]["content"]] = json.dumps(case.expected)
    peer.main([*racing, "--requests", '{"1": 1, "2": 2}', "--chart", str(tmp_path / "chart.svg")])
    ours = [json.dumps(each["messages"]) for each in server.requests[: len(server.requests) // 2]]
    assert len(set(ours)) == len(ours) > len(GENERATED) * peer.WARM_UP_REQUESTS
    cells = printed_rows(capsys)
    assert {(each["workload"], each["clients"]) for each in cells} == {
        (n, c) for n in GENERATED for c in "12"
    }
    assert all(float(each["gramserve"]) and float(each["peer"]) for each in cells)
    assert (tmp_path / "chart.svg").exists()


def test_the_race_takes_files(server, racing, tmp_path, capsys):
    peer.main([write_workload(tmp_path, [("One.", {}), ("Two.", {})]), *racing])
    assert [(each["workload"], each["clients"]) for each in printed_rows(capsys)] == [
        ("small", "1"),
        ("small", "16"),
    ]


def test_a_server_runs_from_when_it_is_healthy_until_it_is_left(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    (tmp_path / "health").touch()
    with peer.running(f"{sys.executable} -m http.server -b 127.0.0.1 -d {tmp_path} {port}", url):
        assert httpx.get(url).is_success
    with pytest.raises(httpx.ConnectError):
        httpx.get(url)


def test_one_decision_races_a_request_for_each_question(server, racing, capsys):
    decisions.main(racing)
    decision, *chats = server.requests
    assert len(decision["questions"]) == len(chats) == 20
    assert "one decision: " in capsys.readouterr().out


def test_receipts_are_read_by_the_server_and_by_transformers(server, vision_model, monkeypatch, capsys):
    monkeypatch.setattr(receipts, "MAX_TOKENS", 2)
    receipts.main(["--url", server.url, "--model", vision_model("idefics3"), "--count", "1"])
    assert server.requests[0]["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/png")
    rows = capsys.readouterr().out.splitlines()[-2:]
    assert [row.split()[0] for row in rows] == ["gramserve", "transformers.generate"]
