"""Limits on a request body as a whole, whatever its fields."""

import json
import re
from typing import Any

from grammar_cache.request_errors import GramserveError, bad_request

Json = dict[str, Any]

MAX_BODY_BYTES = 32 * 2**20
MAX_TEXT_BYTES = 4 * 2**20
"""The limit on a body without its base64 images and files."""
MAX_NESTING = 128

_BASE64 = re.compile(rb'(?:;base64,|"(?:file_)?data"\s?:\s?")[\w+/=\\-]{1024,}+')
_TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep"


def check_size(body: bytes) -> None:
    """Call before parsing.

    Base64 may be larger, since one long string parses fast and many small values do not.
    """
    size = len(body)
    if size > MAX_TEXT_BYTES and (
        size > MAX_BODY_BYTES
        or size - sum(found.end() - found.start() for found in _BASE64.finditer(body)) > MAX_TEXT_BYTES
    ):
        message = (
            f"The body is larger than {MAX_TEXT_BYTES} bytes, or {MAX_BODY_BYTES} with its images and files."
        )
        raise GramserveError(413, message, "body_too_large")


def parse_json(text: str | bytes, param: str | None = None) -> Any:
    """Parses the body, or the JSON string in the field `param`."""
    try:
        # A file may start with a byte order mark, which `json` skips only in bytes.
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise _not_json(_TOO_DEEP, param) from None
    except ValueError as error:
        raise _not_json(f"is not valid JSON: {error}", param) from None


def parse_nested_json(text: str, param: str) -> Any:
    """Parses the JSON string in a field, under the same limits as the body."""
    value = parse_json(text, param)
    compact_json(value, param)
    return value


def compact_json(value: object, param: str | None = None) -> str:
    """Writes `value` in its own key order, and refuses all that Python allows but JSON does not."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        check_size(text.encode())
    except RecursionError:
        raise _not_json(_TOO_DEEP, param) from None
    except UnicodeEncodeError:
        raise _not_json("holds a lone surrogate, which is not text", param) from None
    except (TypeError, ValueError) as error:
        raise _not_json(f"is not valid JSON: {error}", param) from None
    if _is_too_deep(value):
        raise _not_json(_TOO_DEEP, param)
    return text


def as_json_object(body: object) -> Json:
    """Round-trips the body through JSON, so that a handle's callers meet the same rules as HTTP's."""
    value = json.loads(compact_json(body))
    if not isinstance(value, dict):
        raise _not_json("must be a JSON object", None)
    return value


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [child for parent in level for child in _containers_in(parent)]
        if not level:
            return False
    return True


def _containers_in(value: object) -> list[object]:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [child for child in children if isinstance(child, dict | list | tuple)]


def _not_json(problem: str, param: str | None) -> GramserveError:
    subject = f"`{param}`" if param else "The body"
    return bad_request(f"{subject} {problem}.", param, "invalid_json")
