import asyncio

import pytest

from deployments.ingress.proxy import middlewares
from deployments.wire.body import MAX_BODY_BYTES

CHAT = "/v1/chat/completions"

either_way = pytest.mark.parametrize("around", [(), middlewares()], ids=["in the ingress", "in the proxy"])


class Upload:
    """A request whose body comes when it is told to."""

    def __init__(self, app):
        self._messages, self.sent = asyncio.Queue(), []
        scope = {"type": "http", "method": "POST", "path": CHAT, "headers": [], "query_string": b""}
        self.task = asyncio.create_task(app(scope, self._messages.get, self._send))

    async def _send(self, message):
        self.sent.append(message)

    async def give(self, body, more_body=True, kind="http.request"):
        self._messages.put_nowait({"type": kind, "body": body, "more_body": more_body})
        while not self._messages.empty():
            await asyncio.sleep(0)

    async def status(self):
        await self.task
        return self.sent[0]["status"]


@either_way
async def test_a_body_has_a_deadline(serving, monkeypatch, around):
    monkeypatch.setattr("deployments.ingress.uploads.DEADLINE_S", 0.01)
    upload = Upload(serving(around=around)[1])
    assert await upload.status() == 408
    assert (b"connection", b"close") in upload.sent[0]["headers"]
    assert b"body_timeout" in upload.sent[1]["body"]


@either_way
async def test_the_idlest_uploads_make_room_for_new_ones(serving, monkeypatch, around):
    monkeypatch.setattr("deployments.ingress.uploads._GRACE_S", 0)
    monkeypatch.setattr(f"deployments.ingress.{'proxy' if around else 'http'}._MAX_UPLOADS", 4)
    ingress, app, http = serving(around=around)
    steady, stalled = Upload(app), []
    for _ in range(20):
        await steady.give(b" ")
        stalled.append(Upload(app))
        await stalled[-1].give(b"{")
    assert [await each.status() for each in stalled[:17]] == [408] * 17
    assert (await http.get("/health")).status_code == 200
    await steady.give(b"[1]", more_body=False)
    assert (await steady.status(), ingress.bodies) == (200, [[1]])

    for each in stalled[17:]:
        await each.give(b"", kind="http.disconnect")
        await each.task  # Serve would log the traceback of an exception


async def test_a_burst_beyond_the_bound_is_served(serving, monkeypatch):
    monkeypatch.setattr("deployments.ingress.uploads._GRACE_S", 60)
    monkeypatch.setattr("deployments.ingress.http._MAX_UPLOADS", 1)
    app = serving()[1]
    burst = [Upload(app) for _ in range(5)]
    for body, more_body in (b"{", True), (b"}", False):
        for each in burst:
            await each.give(body, more_body)
    assert [await each.status() for each in burst] == [200] * 5


@either_way
async def test_a_body_is_refused_as_soon_as_it_is_too_large(serving, around):
    upload = Upload(serving(around=around)[1])
    await upload.give(b" " * (MAX_BODY_BYTES + 1))
    assert await upload.status() == 413
