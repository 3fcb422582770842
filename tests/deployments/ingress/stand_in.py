"""A server for the playground: the real page, key check, parsers and events, with scripted replies."""

import asyncio
import base64
import io
import socket
import threading
from contextlib import contextmanager

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request
from PIL import Image

from deployments.ingress.access import check_key
from deployments.ingress.error_response import error_response
from deployments.ingress.playground_routes import add_page
from deployments.ingress.sse import EventStreamResponse
from deployments.wire.chat import ChatRequest
from deployments.wire.check import CheckRequest
from deployments.wire.extraction import ExtractionRequest, PageRequest
from grammar_cache.request_errors import GramserveError

USAGE = {"completion_tokens": 3}


def chunk(delta, **choice):
    return {"choices": [{"delta": delta, "token_trace": [], **choice}], "usage": USAGE}


def answer(content, fields=(), **choice):
    return [chunk({"content": content}), chunk({}, constraint_status="satisfied", fields=fields, **choice)]


def extraction(value, fields):
    reply = {"value": value, "fields": fields, "status": "satisfied", "usage": USAGE}
    return [{"type": "extraction.progress", "done": 0, "total": 1}, {"type": "extraction.completed", **reply}]


def png(colour):
    Image.new("RGB", (40, 60), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def data_url(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


class StandIn:
    url: str

    def reset(self):
        self.key = None
        self.outage = None
        """An error that every call gets."""
        self.models = {"words": 0, "eyes": 4}
        """Each with its `max_images`."""
        self.pages = [data_url(png(colour)) for colour in ("white", "grey")]
        self.script = answer("{}")
        """A stream's steps: a chunk is sent, an exception is raised, and an event is waited for."""
        self.bodies = []
        """Of the chats and the extractions."""

    async def reply(self, body):
        self.bodies.append(body)
        if not body.get("stream"):
            message = {"role": "assistant", "content": "copied"}
            whole = {"choices": [{"message": message}], "incomplete_pages": []}
            return extraction({}, [])[-1] | whole
        chunks = _played(self.script)
        return EventStreamResponse(await anext(chunks), chunks)


async def _played(script):
    for step in script:
        if isinstance(step, Exception):
            raise step
        if isinstance(step, threading.Event):
            while not step.is_set():
                await asyncio.sleep(0.01)
        else:
            yield step


def _app(stand_in):
    async def admit(request: Request):
        if stand_in.outage:
            raise stand_in.outage
        if stand_in.key:
            check_key(request.headers, stand_in.key.encode())

    app, api = FastAPI(), APIRouter(dependencies=[Depends(admit)])

    @api.get("/v1/models")
    async def models():
        return {"data": [{"id": name, "max_images": most} for name, most in stand_in.models.items()]}

    @api.post("/v1/chat/completions")
    async def chat(body: dict):
        ChatRequest.parse(body)
        if body["model"] not in stand_in.models:
            raise GramserveError(404, "There is no such model.", "model_not_found")
        return await stand_in.reply(body)

    @api.post("/v1/extract")
    async def extract(body: dict):
        ExtractionRequest.parse(body)
        return await stand_in.reply(body)

    @api.post("/v1/extract/page")
    async def draw(body: dict):
        return {"page_count": len(stand_in.pages), "image": stand_in.pages[PageRequest.parse(body).page - 1]}

    @api.post("/v1/constraints/check")
    async def check(body: dict):
        CheckRequest.parse(body)
        return {"min_budget": 1, "notes": []}

    @api.post("/tokenize")
    async def tokenize():
        return {"tokens": [1]}

    @api.post("/detokenize")
    async def detokenize():
        return {"prompt": "The prompt."}

    @app.exception_handler(GramserveError)
    async def refuse(request, error):
        return error_response(error, request.scope)

    app.include_router(api)
    add_page(app)
    return app


@contextmanager
def standing_in():
    stand_in = StandIn()
    stand_in.reset()
    config = uvicorn.Config(_app(stand_in), log_config=None, loop="asyncio", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stand_in.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield stand_in
        finally:
            server.should_exit = True
            thread.join()
