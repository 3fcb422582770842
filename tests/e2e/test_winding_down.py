"""This stops the server that all these tests share, so its name sorts last."""

from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.e2e.bodies import chat
from tests.e2e.server import wait_until


def test_sigterm_finishes_requests_in_flight_and_leaves_no_process(server, client):
    def request(**fields):
        body = chat(model="org/one-slot", max_tokens=90, extra_body={"min_tokens": 90}, **fields)
        return client.chat.completions.create(**body)

    family = server.process.children(recursive=True)
    assert server.replicas("compilers")[0].children(), "the compilers' children are among them"
    with ThreadPoolExecutor() as threads:
        stream = request(stream=True)
        queued = [threads.submit(request) for _ in range(2)]
        chunks = [next(stream) for _ in range(8)]
        server.process.terminate()
        wait_until(lambda: server.health() == 503, "the server turns new requests away")
        chunks += stream
        replies = [chunks[-1], *(each.result() for each in queued)]

    assert [reply.usage.completion_tokens for reply in replies] == [90] * 3
    assert server.process.wait(60) == 0
    _, survivors = psutil.wait_procs(family, timeout=30)
    assert [each for each in survivors if each.status() != psutil.STATUS_ZOMBIE] == []
