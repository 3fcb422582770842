"""Reads `Tags`: `<arg_key>days</arg_key><arg_value>2</arg_value></tool_call>` is `{"days": 2}`."""

import re
from collections.abc import Callable

from grammar_cache.arguments.parameter_types import ParameterTypes, Slot, as_other_value, is_either
from grammar_cache.arguments.reading import PYTHON_CONSTANTS, Reader, escaped
from grammar_cache.constraint import Tags

_MAY_BE_JSON = re.compile(r"[\[{]|[\w.+-]*\Z")


class TagReader(Reader):
    def __init__(self, tags: Tags, types: ParameterTypes) -> None:
        super().__init__()
        self._tags = tags
        self._types = types
        self._constants = PYTHON_CONSTANTS if tags.python_constants else {}
        self._next: Callable[[], str | None] = self._key
        self._is_first = True
        self._slots: list[Slot] = []
        """Of the key in hand."""

    def _step(self) -> str | None:
        return self._next()

    def _key(self) -> str | None:
        tags = self._tags
        if self._unread == tags.closing:
            self._take(len(tags.closing))
            return "{}" if self._is_first else "}"
        if not self._unread.startswith(tags.before_key):
            return None
        if (end := self._unread.find(tags.after_key, len(tags.before_key))) < 0:
            return None
        key = self._take(end + len(tags.after_key))[len(tags.before_key) : end]
        separator, self._is_first = "{" if self._is_first else ", ", False
        self._slots = self._types.of(key)
        self._next = self._by_schema if tags.before_string == tags.before_json else self._by_attribute
        return f'{separator}"{escaped(key)}": '

    def _by_attribute(self) -> str | None:
        for before, is_string in ((self._tags.before_string, True), (self._tags.before_json, False)):
            if self._unread.startswith(before):
                self._take(len(before))
                return self._begin(is_string)
        return None

    def _by_schema(self) -> str | None:
        """A value that may be a string or not is held until its text shows which."""
        if not is_either(self._slots):
            return self._begin(is_string=any(slot.takes_strings for slot in self._slots))
        text, is_whole = self._peek_until(self._tags.after_value)
        if not _MAY_BE_JSON.match(text):
            return self._begin(is_string=True)
        if not is_whole:
            return None
        value = as_other_value(self._constants.get(text, text), self._slots)
        return self._begin(is_string=True) if value is None else self._whole(value)

    def _begin(self, is_string: bool) -> str:
        self._next = self._string if is_string else self._json
        return '"' * is_string

    def _string(self) -> str | None:
        text, is_whole = self._take_until(self._tags.after_value)
        if not is_whole:
            return escaped(text) or None
        self._next = self._key
        return f'{escaped(text)}"'

    def _json(self) -> str | None:
        if self._unread.startswith(("[", "{")):
            self._next = self._container
            return ""
        text, is_whole = self._peek_until(self._tags.after_value)
        return self._whole(self._constants.get(text, text)) if is_whole else None

    def _container(self) -> str | None:
        text, is_whole = self._take_until(self._tags.after_value)
        if not is_whole:
            return text or None
        self._next = self._key
        return text

    def _whole(self, value: str) -> str:
        self._take_until(self._tags.after_value)
        self._next = self._key
        return value


def tags_to_json(tags: Tags, types: ParameterTypes, text: str) -> str:
    return TagReader(tags, types).feed(text)


def tag_key_to_json(tags: Tags, text: str) -> str:
    return f'"{escaped(text.removeprefix(tags.before_key).removesuffix(tags.after_key))}"'
