"""A caller's fault leaves only Serve's access lines."""

import httpx
import pytest

from deployments.errors import GramserveError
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
