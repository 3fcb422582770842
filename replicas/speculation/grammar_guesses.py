"""Guesses that come from the constraint: what it forces, the next key, and the layout between values."""

from collections.abc import Iterator

from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.json_text import JsonText, WhitespaceHistory
from replicas.speculation.acceptance import Guess

_CLOSERS = {"{": "}", "[": "]"}


def forced(cursor: Cursor) -> Iterator[Guess]:
    if text := cursor.forced_text():
        yield Guess(text, "forced")


def json_guesses(json: JsonText, cursor: Cursor, history: WhitespaceHistory) -> Iterator[Guess]:
    """Guesses at the next piece of JSON, the likeliest first."""
    if json.word and json.wants_key:
        keys = cursor.likely_keys()
        yield from (Guess(rest, "one of several keys" if keys[1:] else "only key") for rest in keys)
    elif json.word:
        yield from forced(cursor)
    elif json.last == "key":
        yield Guess(":", "forced")
    elif json.last == "value":
        yield from after_value(json, history)
    elif (gap := json.usual_gap(history)).startswith(json.gap) and gap != json.gap:
        yield Guess(
            gap[len(json.gap) :], f"gap after {json.last}" if json.first_gap is not None else "first gap"
        )
    elif json.wants_key:
        yield Guess('"', "key's quote")
    else:
        yield from (Guess(opener, "value's type") for opener in '"{[')


def after_value(json: JsonText, history: WhitespaceHistory, kind: str = "after a value") -> Iterator[Guess]:
    if bracket := json.brackets[-1:]:
        if not json.gap:
            yield Guess(",", f"comma in {bracket} {kind}")
        yield Guess(json.usual_gap(history).removeprefix(json.gap) + _CLOSERS[bracket], f"closer {kind}")
