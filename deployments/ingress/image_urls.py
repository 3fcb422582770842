"""From an image's URL to its bytes. The server calls no host that the config does not list."""

import asyncio
import base64
import binascii
from collections.abc import Collection
from http import HTTPStatus
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from yarl import URL

from replicas.images.files import MAX_BYTES, refusal

FETCH_S = 10
"""The time limit for one image, including its redirects."""
MAX_REDIRECTS = 3

_LONGEST_URL = 8192
_REDIRECTS = (301, 302, 303, 307, 308)
_ALLOWED = "%/?:@!$&'()*+,;=[]|"
_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n")


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def data_of(url: str) -> bytes:
    """Decodes a data URL. Its media type is ignored, since that is often wrong."""
    head, _, data = url.partition(",")
    if not head.lower().endswith(";base64"):
        raise refusal("is a data URL without `;base64,`")
    try:
        data = data.translate(_URL_SAFE).rstrip("=")
        return base64.b64decode(data + "=" * (-len(data) % 4), validate=True)
    except (binascii.Error, ValueError):
        raise refusal("is not valid base64") from None


async def fetched(url: str, hosts: Collection[str]) -> bytes:
    try:
        async with asyncio.timeout(FETCH_S), aiohttp.ClientSession(auto_decompress=False) as session:
            place = _as_written(url if len(url) <= _LONGEST_URL else "")
            for _ in range(MAX_REDIRECTS + 1):
                _check_host(place, hosts)
                headers = {"Accept-Encoding": "identity"}
                async with session.get(place, headers=headers, allow_redirects=False) as response:
                    if response.status not in _REDIRECTS:
                        return await _content(response)
                    place = _as_written(urljoin(str(place), response.headers.get("Location", "")))
    except TimeoutError:
        raise refusal(f"did not arrive within {FETCH_S} s") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise refusal(f"could not be fetched ({type(error).__name__})") from None
    raise refusal(f"is behind more than {MAX_REDIRECTS} redirects")


def _as_written(url: str) -> URL:
    """Escapes only what must be escaped, since a signed URL covers the path and query as they are spelled."""
    parts, parsed = urlsplit(url), URL(url)
    path, query = (quote(each, safe=_ALLOWED) for each in (parts.path, parts.query))
    return URL.build(
        scheme=parsed.scheme, authority=parsed.raw_authority, path=path, query_string=query, encoded=True
    )


def _check_host(url: URL, hosts: Collection[str]) -> None:
    if url.scheme not in ("http", "https") or not url.host:
        raise refusal("needs a data URL, as in `data:image/png;base64,…`, or an http or https one")
    if url.host_port_subcomponent not in hosts:
        raise refusal(
            f"is at {url.host_port_subcomponent!r:.100}, which is not in the config's `image_hosts`. "
            "Send it as a data URL"
        )


async def _content(response: aiohttp.ClientResponse) -> bytes:
    if response.status != HTTPStatus.OK:
        raise refusal(f"could not be fetched (status {response.status})")
    content = bytearray()
    async for piece in response.content.iter_any():
        content += piece
        if len(content) > MAX_BYTES:
            raise refusal(f"has more than {MAX_BYTES:,} bytes")
    return bytes(content)
