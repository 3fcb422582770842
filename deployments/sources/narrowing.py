"""Narrows a request's passages to the caller's spans, and to what truncation has left in the prompt."""

import json
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from deployments.sources.passages import Passage
from grammar_cache.quoting.word_edges import after_cut_word

_BROKEN_START = 16
"""The most stray characters that a cut inside a character or an escape leaves at the prompt's start."""


def within_spans(passages: Sequence[Passage], spans: Iterable[tuple[int, int, int]]) -> list[Passage]:
    """The parts of `passages` inside the spans, each a message's index, a start and an end.

    Overlapping spans are joined. Documents' pages are dropped, since they are not part of a message's text.
    """
    joined = defaultdict[int | None, list[list[int]]](list)
    for message, start, end in sorted(spans, key=lambda span: span[1]):
        if (ranges := joined[message]) and start < ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], end)
        else:
            ranges.append([start, end])
    parts = (
        _part(each, max(start - each.offset, 0), max(end - each.offset, 0))
        for each in passages
        for start, end in ([] if each.page else joined[each.message])
    )
    return [part for part in parts if part.text]


def within_kept_text(passages: Sequence[Passage], kept: str) -> list[Passage]:
    """The parts of `passages` that are in `kept`, the prompt's end.

    In doubt text is dropped, losing only a source.
    """
    left, end = [], len(kept)
    for passage in reversed(passages):
        start, end = _first_kept(passage.text, kept, end)
        if start < len(passage.text):
            left.append(_part(passage, start, len(passage.text)))
    return left[::-1]


def _first_kept(text: str, kept: str, end: int) -> tuple[int, int]:
    """Matches `text` backwards against `kept[:end]`, and returns the offset reached in each.

    Matching goes line by line, since a template may trim or indent a message, or put words between its parts.
    """
    start = len(text)
    for line in reversed(text.splitlines(keepends=True)):
        start -= len(line)
        if (at := _last_place(line.strip(), kept, end)) < 0:
            cut, at = _longest_ending(line.rstrip(), kept, end)
            # A line that ends far from the prompt's start was changed by the template, and not cut.
            return after_cut_word(text, start + cut), 0 if at <= _BROKEN_START else end
        end = at
    return 0, end


def _longest_ending(line: str, kept: str, end: int) -> tuple[int, int]:
    """Where the line's longest suffix that is in `kept` starts: in the line, and in `kept`."""
    least = max(len(line) - 2 * end, 0)
    cut = bisect_left(range(len(line)), True, least, key=lambda at: _last_place(line[at:], kept, end) >= 0)
    return cut, _last_place(line[cut:], kept, end)


def _last_place(text: str, kept: str, end: int) -> int:
    """Like `rfind`, but a template may have escaped `text` as JSON, or a tokenizer composed accents."""
    if (at := kept.rfind(text, 0, end)) >= 0:
        return at
    escaped = (json.dumps(text, ensure_ascii=flag)[1:-1] for flag in (False, True))
    forms = {*escaped, unicodedata.normalize("NFC", text)} - {text}
    return max((kept.rfind(form, 0, end) for form in forms), default=-1)


def _part(passage: Passage, start: int, end: int) -> Passage:
    return passage._replace(text=passage.text[start:end], offset=passage.offset + start)
