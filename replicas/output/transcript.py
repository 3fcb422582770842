"""The incremental detokeniser: turns one choice's tokens into text that is safe to send."""

import codecs
import sys
from collections.abc import Callable
from typing import NamedTuple

from replicas.events import Content, TokenLogprob


class _HeldToken(NamedTuple):
    id: int
    logprob: TokenLogprob | None
    start: int
    stop: int
    """`start` and `stop` are the offsets of the token's text in the transcript."""
    may_end_piece: bool


class Transcript:
    """Holds back tokens that end inside a character or may begin a stop string.

    Only whole tokens are released, so each `Content` has the text, ids and logprobs of the same tokens.
    """

    def __init__(
        self,
        choice: int,
        text_of: Callable[[int], bytes],
        stop_strings: tuple[str, ...],
        drop_leading_space: bool = False,
    ) -> None:
        self._choice = choice
        self._text_of = text_of
        self._stop_strings = [stop for stop in stop_strings if stop]
        self._drop_leading_space = drop_leading_space
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.text = ""
        self._held: list[_HeldToken] = []
        self._released: list[_HeldToken] = []
        """Released tokens wait here for `take`, so that many tokens make one chunk."""

    @property
    def held(self) -> int:
        return len(self._held)

    def append(self, token_id: int, logprob: TokenLogprob | None, is_resumable: bool = True) -> None:
        """A chunk may end after this token only if `is_resumable`: another replica could resume there."""
        piece = self._decoder.decode(self._text_of(token_id))
        if piece and self._drop_leading_space:
            piece, self._drop_leading_space = piece.removeprefix(" "), False
        undecoded, _ = self._decoder.getstate()
        # CPython appends in place only to a string with one reference, and otherwise copies the whole text.
        text, start, self.text = self.text, len(self.text), ""
        text += piece
        self.text = text
        self._held.append(
            _HeldToken(token_id, logprob, start, len(self.text), is_resumable and not undecoded)
        )

    def cut_at_stop_string(self, may_stop_at: Callable[[int], bool]) -> str | None:
        """If the token just appended completed a stop string, ends the text before that, and returns it."""
        if not self._stop_strings:
            return None
        newest = self._held[-1].start
        found = {
            start: stop
            for stop in self._stop_strings
            for start in range(max(0, newest - len(stop) + 1), len(self.text))
            if self.text.startswith(stop, start)
        }
        cut = next(filter(may_stop_at, sorted(found)), None)
        if cut is None:
            return None
        self.cut(cut)
        return found[cut]

    def cut(self, length: int) -> None:
        """Truncates the text to `length`, but never removes released text."""
        length = max(length, self._held[0].start if self._held else len(self.text))
        self.text = self.text[:length]
        self._held = [token for token in self._held if token.start < length]

    def release(self, up_to: int = sys.maxsize) -> None:
        """Releases the tokens that no later token can change, within the first `up_to` characters."""
        held, settled = self._held, min(self._settled_length(), up_to) if self._stop_strings else up_to
        for count in range(len(held), 0, -1):
            if held[count - 1].may_end_piece and held[count - 1].stop <= settled:
                self._released += held[:count]
                del held[:count]
                return

    def flush(self) -> None:
        """Releases all held tokens. An incomplete final character is dropped."""
        self._released += self._held
        self._held = []

    def take(self) -> Content | None:
        """The chunk released since the last call."""
        tokens, self._released = self._released, []
        if not tokens:
            return None
        text = self.text[tokens[0].start : tokens[-1].stop]
        logprobs = tuple(token.logprob for token in tokens if token.logprob is not None)
        return Content(self._choice, text, tuple(token.id for token in tokens), logprobs)

    def _settled_length(self) -> int:
        """The length of the text without the longest tail that could grow into a stop string."""
        for start in range(self._held[0].start if self._held else len(self.text), len(self.text)):
            if any(stop.startswith(self.text[start:]) for stop in self._stop_strings):
                return start
        return len(self.text)
