"""A stand-in for the server, so that a test decides when a request ends and how."""

import asyncio
import base64
import json
import threading
from contextlib import chdir
from pathlib import Path

import jsonschema
import pytest
from aiohttp import web
from click.testing import CliRunner

from gramserve import GramserveError
from gramserve.command import main

SAID = {"pointer": "/said", "confidence": 0.9}


class Echo:
    """Its answer is `{"said": <the user's words>}`. Some words make it fail, or wait."""

    def __init__(self):
        self.asked, self.waiting, self.is_holding = [], 0, True
        self.body, self.notes, self.content, self.status = None, [], None, "satisfied"
        self.problems = []
        """Statuses or errors for the next requests. None breaks the connection."""
        self.app = web.Application()
        self.app.router.add_post("/v1/chat/completions", self.chat)
        self.app.router.add_post("/v1/constraints/check", self.check)
        self.app.router.add_post("/v1/extract", self.extract)
        self.app.router.add_get("/v1/models", self.models)
        self.app.router.add_get("/health", self.health)
        self.probes, self.is_frozen, self.revision = 0, False, "abc"
        self.script = None
        """From the user's words to the answer and its fields."""

    async def health(self, _):
        self.probes += 1
        while self.is_frozen:
            await asyncio.sleep(0.01)
        return web.Response(status=503)

    async def models(self, _):
        names = ("echo", "other", "org/model")
        return web.json_response({"data": [{"id": name, "revision": self.revision} for name in names]})

    async def check(self, request):
        body = await request.json()
        samples = [
            jsonschema.Draft202012Validator(body["json_schema"]).is_valid(json.loads(each))
            for each in body["samples"]
        ]
        return web.json_response({"min_budget": 5, "notes": self.notes, "samples": samples})

    async def extract(self, request):
        self.body = body = await request.json()
        texts = [base64.b64decode(part["file"]["file_data"]).decode() for part in body["documents"]]
        if texts == ["too long"]:
            return web.json_response(GramserveError(400, "Too long.", "invalid_document").body, status=400)
        value = {"said": [body.get("instructions"), *texts]}
        reply = {"value": value, "status": self.status, "incomplete_pages": []}
        return web.json_response(reply | {"fields": [SAID]})

    async def chat(self, request):
        self.body = body = await request.json()
        self.asked.append(words := body["messages"][-1]["content"])
        if words.endswith("too long"):
            return web.json_response(
                GramserveError(400, "Too long.", "context_length_exceeded").body, status=400
            )
        if words.endswith("hold"):
            self.waiting += 1
            try:
                while self.is_holding:
                    await asyncio.sleep(0.01)
            finally:
                self.waiting -= 1
        content = self.content or json.dumps({"said": words}, indent=1)
        entries = [SAID]
        if self.script:
            value, entries = self.script(words)
            content = json.dumps(value)
        ending = {"index": 0, "constraint_status": self.status, "finish_reason": "stop"}
        trouble = self.problems.pop(0) if self.problems else 200
        if isinstance(trouble, GramserveError):
            return web.json_response(trouble.body, status=trouble.status)
        if trouble not in (200, None):
            return web.Response(status=trouble)
        if not body.get("stream"):
            fields = {"fields": entries} if body.get("fields") else {}
            return web.json_response(
                {"model": body["model"], "choices": [{"message": {"content": content}, **ending, **fields}]}
            )
        await (response := web.StreamResponse()).prepare(request)
        choices = [{"index": 0, "delta": {"content": each}, "finish_reason": None} for each in content]
        for choice in [*choices, {"delta": {}, **ending}] if trouble else choices[:-3]:
            await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        await response.write(b"data: [DONE]\n\n" if trouble else b"")
        return response


@pytest.fixture
def echo():
    server, loop = Echo(), asyncio.new_event_loop()
    runner = web.AppRunner(server.app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    (thread := threading.Thread(target=loop.run_forever)).start()
    yield server
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def folder(tmp_path):
    with chdir(tmp_path):
        Path("schema.json").write_text('{"properties": {"said": {"type": "string"}}}')
        yield


@pytest.fixture
def run(echo, folder):
    return lambda command, *arguments: CliRunner().invoke(
        main, [command, "--url", echo.url, *arguments], catch_exceptions=False
    )


@pytest.fixture
def batch(run):
    return lambda *arguments: run("batch", *arguments)
