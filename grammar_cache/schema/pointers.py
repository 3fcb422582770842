"""Follows a `$ref` that is a JSON pointer, even if its last key was written without escapes.

Generators for Go and C# name a definition after its type, as in `Page[example.com/app/model.Cow]`, and put
that name into the reference as it is.
"""

import re
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from grammar_cache.errors import join_pointer

_PUNCTUATION = "/?:@!$&'()*+,;=~"
_FRAGMENT = re.compile(rf"(?:[A-Za-z0-9._{re.escape(_PUNCTUATION)}-]|%[0-9A-Fa-f]{{2}})*")


class _Found(NamedTuple):
    target: Any
    keys: list[str]


def target_of(reference: Any, root: Any) -> Any:
    """None if the reference leads nowhere, or is no pointer into `root`."""
    if not (isinstance(reference, str) and reference.startswith("#")):
        return None
    found = _as_specified(reference[1:], root) or _as_written(reference[1:], root)
    return found.target if found else None


def is_well_formed(fragment: str) -> bool:
    return bool(_FRAGMENT.fullmatch(fragment))


def with_escapes(fragment: str, root: Any) -> str | None:
    """The fragment with the escapes that validators need. None if it leads nowhere."""
    found = _as_specified(fragment, root) or _as_written(fragment, root)
    return quote("".join(join_pointer("", key) for key in found.keys), _PUNCTUATION) if found else None


def _as_specified(fragment: str, root: Any) -> _Found | None:
    start, *steps = unquote(fragment).split("/")
    target, keys = root, list(map(_unescaped, steps))
    for key in keys:
        if (target := _child(target, key)) is None:
            return None
    return None if start else _Found(target, keys)


def _as_written(fragment: str, root: Any) -> _Found | None:
    """Follows the fragment step by step, until the whole remainder is a key, slashes and all."""
    if not fragment.startswith("/"):
        return None
    holder, rest = root, fragment[1:]
    keys: list[str] = []
    while rest and holder is not None:
        if isinstance(holder, dict) and rest in holder:
            return _Found(holder[rest], [*keys, rest])
        step, _, rest = rest.partition("/")
        keys.append(_unescaped(unquote(step)))
        holder = _child(holder, keys[-1])
    return None


def _unescaped(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")


def _child(holder: Any, key: str) -> Any:
    if isinstance(holder, list) and re.fullmatch("[0-9]{1,9}", key) and int(key) < len(holder):
        return holder[int(key)]
    return holder.get(key) if isinstance(holder, dict) else None
