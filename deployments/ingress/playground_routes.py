"""Serves the playground. Its files are public, and the calls that it makes need the key like any others."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Response

_FOLDER = Path(__file__).with_name("playground")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".png": "image/png",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_page(app: FastAPI) -> None:
    for file in _FOLDER.iterdir():
        if file.suffix in _MEDIA_TYPES:
            path = "/" if file.name == "index.html" else f"/playground/{file.name}"
            app.get(path, include_in_schema=False)(_sending(file))


def _sending(file: Path) -> Callable[[], Awaitable[Response]]:
    content = file.read_bytes()

    async def send() -> Response:
        return Response(content, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    return send
