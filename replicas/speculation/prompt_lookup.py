"""Prompt lookup: guesses from the request's own text, since answers quote it and repeat themselves."""

import re
from collections.abc import Iterator

from replicas.speculation.acceptance import Guess

_LONGEST_COPY = 64
_CONTEXTS = (32, 12)
"""How many characters must match, longest first."""

# A value that is quoted from prose seldom runs past its sentence.
_PHRASE = re.compile(r'(?:[^\n".;]|[.;](?!\s|$))*')
_NUMBER = re.compile(r"\d*(?:\.\d+)?")


def continuations(text: str) -> Iterator[Guess]:
    """What followed the last time that the end of `text` came up in it."""
    for size in _CONTEXTS:
        found = text.rfind(text[-size:], 0, len(text) - 1)
        if found >= 0:
            yield Guess(text[found + size : found + size + _LONGEST_COPY], f"repeat of {size}")
            return


def rest_of_value(prompt: str, word: str, after: int) -> tuple[str, int] | None:
    """The rest of the phrase or number in the prompt that starts like `word`, and where it ends.

    Values tend to be quoted in the prompt's order, so the search starts from `after`.
    """
    is_string = word.startswith('"')
    start = word.removeprefix('"')
    for origin in (after, 0) if start else ():
        found = prompt.find(start, origin)
        while found > 0 and prompt[found - 1].isalnum():
            found = prompt.find(start, found + 1)
        if found >= 0 and (rest := (_PHRASE if is_string else _NUMBER).match(prompt, found + len(start))):
            return rest[0][:_LONGEST_COPY], rest.end()
    return None
