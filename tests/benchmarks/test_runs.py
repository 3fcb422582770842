import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from benchmarks import engine, load, peer, tools
from benchmarks.conformance import __main__ as conformance
from benchmarks.documents import __main__ as documents
from benchmarks.endings import __main__ as endings
from benchmarks.trust import ranking
from tests.conftest import TEST_MODEL
from tests.replicas.families import save_family


class ScriptedServer(BaseHTTPRequestHandler):
    """Replies as each request's message tells it to."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, finish_reason, text = request["messages"][0]["content"].split()
        choice = {"finish_reason": finish_reason, "message": {"content": text}}
        self.send_response(int(status) if request["flavour"] == "plain" else 400)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": {"completion_tokens": 1}}).encode())


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedServer) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def write_workload(folder, cases):
    rows = (
        {"id": "case", "messages": [{"role": "user", "content": message}], "schema": schema, "expected": 7}
        for message, schema in cases
    )
    (folder / "small.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder / "small.jsonl")


def printed_rows(capsys):
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_load_counts_each_outcome_beside_the_baseline(url, tmp_path, capsys):
    scripts = ["200 stop 7", "200 stop 8", "200 length 7", "400 - -", "503 - -", "200 stop 7"]
    workload = write_workload(tmp_path, [(script, {"const": 7}) for script in scripts])
    flags = (
        f"--url {url} --model m --limit 5 --concurrency 2 --baseline {TEST_MODEL} --baseline-dtype float32"
    )
    load.main([workload, *flags.split(), "--extra-body", '{"flavour": "plain"}'])
    server, baseline = printed_rows(capsys)
    assert [server[name] for name in ("valid", "invalid", "truncated", "refused", "5xx")] == ["1"] * 5
    assert server["fields right"] == "0.40"
    assert (baseline["valid"], baseline["fields right"]) == ("5", "1.00")


def test_engine_counts_each_outcome(tmp_path, capsys):
    schemas = [
        {"const": 7},
        {"type": "string", "minLength": 200},
        {"const": "far too long " * 9},
        {"$ref": "#/a"},
    ]
    workload = write_workload(tmp_path, [("Say seven.", schema) for schema in schemas])
    engine.main([workload, "--concurrency", "2", "--max-tokens", "12"])
    [row] = printed_rows(capsys)
    assert [row[name] for name in ("valid", "closed", "refused", "invalid", "5xx")] == list("11200")


def test_documents_compares_one_run_with_another(tmp_path, capsys):
    flags = ["--model", TEST_MODEL, "--every", "45", "--max-tokens", "96"]
    documents.main([*flags, "--output", str(tmp_path / "first")])
    [first, _] = printed_rows(capsys)
    documents.main([*flags, "--unconstrained", "--max-tokens", "1", "--against", str(tmp_path / "first")])
    [second, _] = printed_rows(capsys)
    assert (first["parse"], second["parse"], second["won"]) == ("1", "0", "0")
    assert int(second["lost"]) == round(int(first["fields"]) * float(first["fields right %"]) / 100) > 0


def test_repaired_answers_are_judged_too(url, tmp_path, capsys):
    workload = write_workload(tmp_path, [(f"200 length {cut}", {"minItems": 2}) for cut in ("[1,2", "[1")])
    load.main([workload, "--url", url, "--model", "m", "--repair", "--extra-body", '{"flavour": "plain"}'])
    [row] = printed_rows(capsys)
    assert [row[name] for name in ("closed", "invalid", "truncated")] == list("110")


@pytest.fixture
def suite(tmp_path):
    def group(schema, **instances):
        tests = [{"valid": name == "valid", "data": data} for name, data in instances.items()]
        return json.dumps({"id": "group", "schema": schema, "tests": tests})

    groups = [
        group({"multipleOf": 2.5}, valid=5, invalid=6),
        group({"type": "string"}, invalid="mislabelled"),
        group({"type": "string"}, valid=0),
        group({"$ref": "#/nowhere"}, valid=0),
    ]
    (tmp_path / "suite.gz").write_bytes(gzip.compress("\n".join(groups).encode()))
    return str(tmp_path / "suite.gz")


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    """Its few tokens make compilers start at once."""
    return f"--model={save_family('hermes', tmp_path_factory.mktemp('small'))}"


def test_conformance_counts_each_outcome(suite, small_model, capsys):
    conformance.main([suite, small_model, "--compilers", "gramserve"])
    [row] = printed_rows(capsys)
    assert [row[name] for name in (*conformance.OUTCOMES, "use checks")] == list("111101")


def test_endings_judges_six_answers_for_each_schema(suite, small_model, capsys):
    endings.main([suite, small_model])
    [row] = printed_rows(capsys)
    assert [row[name] for name in ("accepted", "refused", "answers", "invalid")] == ["3", "1", "18", "0"]


def test_tools_times_a_call_of_each_tool(tmp_path, small_model, capsys):
    rows = [
        {"id": name, "schema": {}, "tests": [{"valid": True, "data": {"a": 1}}]} for name in ("t1", "t2", "x")
    ]
    (tmp_path / "suite.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    tools.main([str(tmp_path / "suite.gz"), small_model, "--prefix", "t"])
    [row] = printed_rows(capsys)
    assert row["tools"] == "2"
    assert int(row["masks"]) > 40


def test_auroc_counts_a_tie_as_half():
    assert ranking.auroc(np.array([0.9, 0.5, 0.5, 0.1]), np.array([True, True, False, False])) == 3.5 / 4


def test_a_peer_is_fair_if_it_is_about_as_often_right():
    assert peer.fair_peers({"gramserve": 0.8, "a": 0.9, "b": 0.78, "c": 0.7}) == ["a", "b"]
    assert peer.fair_peers({"gramserve": 0.9, "a": 0.75, "b": 0.73, "c": 0.6}) == ["a", "b"]
