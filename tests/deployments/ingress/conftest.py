"""The HTTP routes without Ray, over an ingress that echoes."""

from unittest.mock import Mock

import httpx
import pytest

from deployments.config import AppConfig
from deployments.ingress.http import HttpIngress


class Echo(HttpIngress):
    def __init__(self, **args):
        self._allowed_origins = AppConfig(models=[{"id": "a"}], **args).allowed_origins
        self._metrics = Mock()
        self._refusal = None
        self.bodies = []

    async def chat(self, body):
        self.bodies.append(body)
        return body

    async def chat_stream(self, body):
        yield body

    async def health(self):
        return {}


@pytest.fixture
def serving(monkeypatch):
    """Gives the ingress, its ASGI app inside `around`, and a client of that."""

    def serve(key=None, around=(), **args):
        monkeypatch.delenv("GRAMSERVE_API_KEY", raising=False)
        if key is not None:
            monkeypatch.setenv("GRAMSERVE_API_KEY", key)
        app = (ingress := Echo(**args)).__serve_build_asgi_app__()
        for middleware in around:
            app = middleware.cls(app)
        return (
            ingress,
            app,
            httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost"),
        )

    return serve
