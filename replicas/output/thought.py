"""The free text that a reasoning model writes before its answer."""

from collections.abc import Iterator

from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import Thinking
from replicas.output.transcript import Transcript
from replicas.request import ThinkingRule


class Thought:
    def __init__(self, rule: ThinkingRule, choice: int, vocabulary: Vocabulary) -> None:
        self.token_ids = list(rule.opening)
        """The thought's tokens, including the opening and closing markers."""
        self.is_closed = False
        self.is_cut = False
        self._rule = rule
        self._choice = choice
        self._vocabulary = vocabulary
        self._transcript = Transcript(choice, vocabulary.text, (rule.closing_marker,))
        self._sent = 0

    def advance(self, token_id: int) -> None:
        """A control token, even EOS, ends only the thought: the answer must still follow."""
        if token_id in self._vocabulary.control_tokens:
            self._close(self._rule.closing)
            return
        self.token_ids.append(token_id)
        self._transcript.append(token_id, None)
        ends_at_marker = self._transcript.text.endswith(self._rule.closing_marker)
        if self._transcript.cut_at_stop_string(lambda _: True):
            self._close(self._rule.gap if ends_at_marker else ())
        elif len(self.token_ids) - len(self._rule.opening) >= self._rule.limit:
            self.is_cut = True
            self._close(self._rule.closing)
        else:
            self._transcript.release()

    def resume(self, token_ids: list[int]) -> Iterator[None]:
        """Replays `token_ids`, the delivered part of an open thought. Yields after each token."""
        for token_id in token_ids[len(self.token_ids) :]:
            self.token_ids.append(token_id)
            self._transcript.append(token_id, None)
            yield
        self._transcript.flush()
        self._transcript.take()
        self._sent = len(token_ids)

    def take(self) -> list[Thinking]:
        """The chunk released since the last call. Once the thought is closed, this is its last chunk."""
        piece = self._transcript.take()
        if not (piece or self.is_closed):
            return []
        start, self._sent = self._sent, len(self.token_ids) - self._transcript.held
        token_ids = tuple(self.token_ids[start : self._sent])
        text = piece.text if piece else ""
        return [Thinking(self._choice, text, token_ids, closes=self.is_closed, is_cut=self.is_cut)]

    def _close(self, token_ids: tuple[int, ...]) -> None:
        self.token_ids += token_ids
        self.is_closed = True
        self._transcript.flush()
