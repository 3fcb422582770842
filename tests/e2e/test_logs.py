"""What the terminal and the log say, and what they leave out."""

import json
import re

import httpx
import pytest
import torch

from grammar_cache.request_errors import GramserveError
from tests.e2e.bodies import chat, endless
from tests.e2e.server import wait_until

CHAT = "/v1/chat/completions"


def test_refusals_and_disconnects_log_no_traceback_and_none_of_the_callers_text(server, http, handle):
    files = [
        file
        for replica in server.replicas("")
        for file in (server.folder / "ray/session_latest/logs").glob(f"worker-*-{replica.pid}.err")
    ]
    starts = {file: file.stat().st_size for file in files}

    def logged():
        return b"".join(file.read_bytes()[start:] for file, start in starts.items()).decode()

    refused = chat(guided_json={"properties": {"a_secret": {"type": "nothing"}}})
    assert "a_secret" in http.post(CHAT, json=refused).json()["error"]["message"]
    with pytest.raises(GramserveError, match="a_secret"):
        handle.chat.remote(refused).result()
    with pytest.raises(httpx.ReadTimeout):
        http.post(CHAT, json=endless(), timeout=1)
    http.post(CHAT, json=chat(model="org/one-slot", max_tokens=1), headers={"X-Request-ID": "the-last"})
    wait_until(lambda: "the-last -- POST" in logged(), "the last request is logged")

    assert "CALL vet ERROR" in logged()
    assert [words for words in ("a_secret", "Traceback", "never retrieved") if words in logged()] == []


def test_a_request_has_one_line_without_its_prompt(server, http):
    body = chat("A private matter.", guided_choice=["yes", "no"], stream=True)
    http.post(CHAT, json=body, headers={"X-Request-ID": "logged-once"})
    wait_until(lambda: 'request {"id": "logged-once"' in server.log, "the request is logged")
    [line] = map(json.loads, re.findall(r'request (\{"id": "logged-once".*)', server.log))
    assert (line["model"], line["status"], line["constraint_status"]) == ("smol", 200, "satisfied")
    assert line["prompt_tokens"] == http.post("/tokenize", json=body).json()["count"]
    assert line["completion_tokens"] > 0 and 0 < line["first_chunk_s"] <= line["total_s"]
    assert "private matter" not in server.log


def test_the_terminal_has_the_stages_and_the_ready_block_alone(server):
    stages, block = server.terminal.split("gramserve is ready")
    assert all(line.startswith(("Starting", "Loading")) for line in stages.strip().splitlines())
    rows = {tuple(line.split(maxsplit=1)) for line in block.splitlines()}
    assert rows >= {
        ("Address", f"{server.url}/v1"),
        ("Page", f"{server.url}/"),
        ("Model", "smol, for 8,192 tokens"),
        ("Dialect", "generic tool calls, thinks in <think>"),
        ("Key", "required"),
        ("Log", str(server.folder / "log.txt")),
    }
    assert torch.cuda.is_available() or rows >= {("Device", "the CPU"), ("Weights", "int8")}
