"""The free text that a reasoning model writes before its answer."""

from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import Thinking
from replicas.output.transcript import Transcript
from replicas.request import ThinkingRule


class Thought:
    def __init__(self, rule: ThinkingRule, choice: int, vocabulary: Vocabulary) -> None:
        self.token_ids = list(rule.opening)
        """With both markers."""
        self.is_closed = False
        self._rule = rule
        self._choice = choice
        self._vocabulary = vocabulary
        self._transcript = Transcript(choice, vocabulary.text, (rule.closing_marker,))
        self._released = 0

    def advance(self, token_id: int) -> list[Thinking]:
        """A control token, even EOS, ends only the thought: the answer must still follow."""
        if token_id in self._vocabulary.control_tokens:
            return self._close(self._rule.closing)
        self.token_ids.append(token_id)
        self._transcript.append(token_id, None)
        ends_at_marker = self._transcript.text.endswith(self._rule.closing_marker)
        if self._transcript.cut_at_stop_string(lambda _: True):
            return self._close(self._rule.gap if ends_at_marker else ())
        if len(self.token_ids) - len(self._rule.opening) >= self._rule.limit:
            return self._close(self._rule.closing)
        return [self._event(piece.text, self._transcript.held) for piece in self._transcript.release()]

    def resume(self, token_ids: list[int]) -> None:
        """Takes up an open thought that was sent as far as `token_ids`."""
        for token_id in token_ids[len(self.token_ids) :]:
            self.token_ids.append(token_id)
            self._transcript.append(token_id, None)
        self._transcript.flush()
        self._released = len(token_ids)

    def _close(self, token_ids: tuple[int, ...]) -> list[Thinking]:
        self.token_ids += token_ids
        self.is_closed = True
        return [self._event("".join(piece.text for piece in self._transcript.flush()), held=0)]

    def _event(self, text: str, held: int) -> Thinking:
        start, self._released = self._released, len(self.token_ids) - held
        return Thinking(
            self._choice, text, tuple(self.token_ids[start : self._released]), closes=self.is_closed
        )
