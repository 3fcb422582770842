"""The origins of web pages, as the config lists them and as browsers send them."""

import re
from collections.abc import Collection
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator

_ANY = "*"
_ORIGIN = re.compile(r"(?P<scheme>[a-z][a-z\d+.-]*)://(?P<host>[\w.-]+|\[[\da-f:.]+\])(:\d+)?", re.ASCII)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().rpartition(".")[2] == "localhost"


def is_allowed(origin: str, listed: Collection[str]) -> bool:
    match = _ORIGIN.fullmatch(origin)
    return _ANY in listed or origin in listed or bool(match and is_loopback(match["host"]))


def is_same_origin(origin: str, host: str) -> bool:
    """Whether the page is the server's own.

    Only an IP address counts: a name's owner can point it anywhere.
    """
    if not (match := _ORIGIN.fullmatch(origin)) or origin.partition("://")[2] != host:
        return False
    try:
        return bool(ip_address(match["host"].strip("[]")))
    except ValueError:
        return False


def _as_browsers_send_it(origin: str) -> str:
    if origin == _ANY:
        return origin
    # The origin `null` is refused too, since any site can send it from a sandboxed frame.
    if not (match := _ORIGIN.fullmatch(origin.lower().removesuffix("/"))):
        raise ValueError(f"{origin!r} is neither an origin, like https://app.example.com:8443, nor '*'")
    return match[0].removesuffix(_DEFAULT_PORTS.get(match["scheme"], ""))


Origin = Annotated[str, AfterValidator(_as_browsers_send_it)]
