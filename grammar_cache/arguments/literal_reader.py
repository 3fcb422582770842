"""Converts `Literals` to JSON: `(days=[1, 2], tidal=True)` becomes `{"days":[1, 2], "tidal":true}`."""

import re

from grammar_cache.arguments.reading import PYTHON_CONSTANTS, Reader, escaped
from grammar_cache.constraint import Literals

PUNCTUATION = "{}[](),:="
PYTHON_QUOTES = ('"', "'")

_JSON_PUNCTUATION = str.maketrans("()=", "{}:")
_BETWEEN_WORDS = re.compile(rf"[{re.escape(PUNCTUATION)} \t\r\n]+")
_WORD = re.compile(rf"[^{re.escape(PUNCTUATION)}]++(?=(.))")
_STRING_BODY = {quote: re.compile(rf"(?:[^{quote}\\]|\\.)*+") for quote in PYTHON_QUOTES}
_UNLIKE_JSON = re.compile(r'\\.|["\n\t]')
_AS_IN_JSON = {"\\'": "'", '"': '\\"', "\n": "\\n", "\t": "\\t"}


class LiteralReader(Reader):
    def __init__(self, literals: Literals) -> None:
        super().__init__()
        self._quotes = (literals.raw_quote,) if literals.raw_quote else PYTHON_QUOTES
        self._open_quote: str | None = None

    def _step(self) -> str | None:
        if self._open_quote:
            return self._string(self._open_quote)
        if quote := next(filter(self._unread.startswith, self._quotes), None):
            self._open_quote = self._take(len(quote))
            return '"'
        if between := _BETWEEN_WORDS.match(self._unread):
            return self._take(between.end()).translate(_JSON_PUNCTUATION)
        return self._word()

    def _word(self) -> str | None:
        """Reads a bare key, a number or a constant. The punctuation after the word tells which it is."""
        if not (found := _WORD.match(self._unread)):
            return None
        word = self._take(found.end())
        return f'"{escaped(word)}"' if found[1] in ":=" else PYTHON_CONSTANTS.get(word.rstrip(), word)

    def _string(self, quote: str) -> str | None:
        if quote in PYTHON_QUOTES:
            body = _STRING_BODY[quote].match(self._unread)
            text = self._take(body.end() if body else 0)
            text = _UNLIKE_JSON.sub(lambda found: _AS_IN_JSON.get(found[0], found[0]), text)
            is_whole = self._unread.startswith(quote) and bool(self._take(1))
        else:
            text, is_whole = self._take_until(quote)
            text = escaped(text)
        if not is_whole:
            return text or None
        self._open_quote = None
        return text + '"'


def literal_to_json(literals: Literals, text: str) -> str:
    # A number is known to be whole only at the punctuation after it.
    return LiteralReader(literals).feed(text + ",").removesuffix(",")


def literal_key_to_json(literals: Literals, text: str) -> str:
    return literal_to_json(literals, text).removesuffix(":")
