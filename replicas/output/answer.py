"""The answer of one choice, after any thinking: decides which text can be sent, and when the answer ends."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from grammar_cache.compiled import Intervention
from grammar_cache.guiding.expected_repeats import ExpectedRepeats
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.state import AnswerState
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import ConstraintStatus, Delta, FinishReason, TokenLogprob
from replicas.output.calls import CallSplitter, reached_marks
from replicas.output.transcript import Transcript
from replicas.request import GenerationRequest


class FinishState(NamedTuple):
    reason: FinishReason
    status: ConstraintStatus | None
    is_withheld: bool = False


class Answer:
    """Turns accepted tokens into deltas and a finish reason. It only reads the guide's state."""

    def __init__(
        self,
        request: GenerationRequest,
        choice: int,
        vocabulary: Vocabulary,
        guide: Guide | None,
        spent: int,
        expected_repeats: ExpectedRepeats | None,
    ) -> None:
        """`spent` is the number of thinking tokens.

        With `expected_repeats`, runaway loops of tool calls are cut.
        """
        self.token_ids: list[int] = []
        self.finish: FinishState | None = None
        self.stopped_by: str | int | None = None
        self.max_tokens = request.max_tokens - spent
        self.min_tokens = request.min_tokens - spent
        self._request = request
        self._state = guide.state if guide else None
        self._is_bounded = guide is not None and guide.is_bounded
        self._withholds = request.on_max_tokens == "withhold"
        if guide is None:
            drop_leading_space = request.starts_text and vocabulary.adds_prefix_space
            self._transcript = Transcript(choice, vocabulary.text, request.stop, drop_leading_space)
        else:  # A constrained answer is exactly the text that its guide accepted.
            drop_leading_space = guide.state.cursor.skips_space
            self._transcript = Transcript(
                choice, vocabulary.tokens.__getitem__, request.stop, drop_leading_space
            )
        callables = guide.state.constraint.callables if guide else None
        self._calls = CallSplitter(callables, expected_repeats, self._withholds) if callables else None
        self._uncertain: deque[tuple[int, TokenLogprob | None]] = deque()
        """The newest tokens, which the guide may yet rewind. They are not in the transcript."""

    @property
    def text(self) -> str:
        return self._transcript.text

    def resume(self, token_ids: list[int]) -> Iterator[None]:
        """Replays `token_ids`, which were already delivered. Yields after each token."""
        self.token_ids += token_ids
        for token_id in token_ids:
            self._transcript.append(token_id, None)
            yield
        self._transcript.flush()
        self.take()

    def append(self, token_id: int, logprob: TokenLogprob | None) -> None:
        self.token_ids.append(token_id)
        self._uncertain.append((token_id, logprob))
        self.release_or_finish()

    def rewind(self, length: int) -> None:
        for _ in self.token_ids[length:]:
            self.token_ids.pop()
            self._uncertain.pop()

    def release_or_finish(self, is_over: bool = False) -> None:
        """Detokenises the tokens that the guide can no longer rewind, and releases their text to `take`.

        Finishes the answer if `is_over`, at a stop string or `max_tokens`, or if only EOS can follow.
        """
        state, length = self._state, len(self.token_ids)
        is_over = is_over or (state is not None and state.must_end)
        is_cut = length >= self.max_tokens and not self._is_bounded
        certain = length if state is None or is_cut or is_over else state.certain
        change = state.prefixes[certain].intervention if state and self._withholds else None
        while (count := length - len(self._uncertain)) < certain:
            if state and change and state.prefixes[count + 1].intervention:
                break
            token_id, logprob = self._uncertain.popleft()
            before = len(self.text)
            self._transcript.append(token_id, logprob, state is None or state.is_settled_at(count + 1))
            if state and self._calls and self._calls.has_run_away(self.text, state.marks, count + 1):
                self._end_after_calls(state, self._calls)
                return self._finish_validly(state.intervention or "closed_early")
            if count + 1 >= self.min_tokens and self._cut_at_stop(token_id, before):
                return self._end() if self._is_bounded else self._finish("stop", "truncated")
        if state and change:
            return self._withhold(state, change)
        if is_over:
            return self._end()
        if is_cut:
            return self._finish("length", "truncated")
        if state is not None and self._calls:
            settled = self._calls.settled_length(self._transcript.text, state.marks)
            return self._transcript.release(settled)
        return self._transcript.release()

    def take(self) -> list[Delta]:
        """The deltas released since the last call."""
        if (piece := self._transcript.take()) is None:
            return []
        if (state := self._state) is None:
            return [piece]
        deltas: list[Delta] = [piece]
        if self._calls:
            deltas = self._calls.split(
                piece, self.text, state.marks, self.finish.status if self.finish else None
            )
        intervention = state.prefixes[state.certain].intervention
        return [replace(delta, intervention=intervention) for delta in deltas] if intervention else deltas

    def _cut_at_stop(self, token_id: int, before: int) -> bool:
        """Cuts at a stop token or stop string, if any.

        `before` is the text's length without the newest token.
        """
        if token_id in self._request.stop_token_ids and self._may_stop_at(before):
            self._transcript.cut(before)
            self.stopped_by = token_id
        else:
            self.stopped_by = self._transcript.cut_at_stop_string(self._may_stop_at)
        return self.stopped_by is not None

    def _may_stop_at(self, length: int) -> bool:
        return self._state is None or not self._is_bounded or self._state.may_stop_at(length)

    def _end(self) -> None:
        """Ends an answer that is complete, and validates it."""
        if self._state is None:
            return self._finish("stop", "satisfied")
        self._state.validate(self._transcript.text)
        return self._finish_validly(self._state.intervention)

    def _withhold(self, state: AnswerState, change: Intervention) -> None:
        """Ends before the first token that is not the model's. Free text and whole calls are kept."""
        callables = state.constraint.callables
        if self._calls:
            self._end_after_calls(state, self._calls)
        is_withheld = not (callables and (callables.follow_text or reached_marks(state.marks, self.text)))
        if is_withheld:
            self._transcript.cut(0)
        self._finish("length", change, is_withheld)

    def _end_after_calls(self, state: AnswerState, calls: CallSplitter) -> None:
        self._transcript.cut(calls.settled_length(self.text, state.marks))
        state.validate_calls(self.text)

    def _finish_validly(self, intervention: Intervention | None) -> None:
        is_own_stop = intervention is None or self._request.on_max_tokens == "close_as_stop"
        return self._finish("stop" if is_own_stop else "length", intervention or "satisfied")

    def _finish(self, reason: FinishReason, status: ConstraintStatus, is_withheld: bool = False) -> None:
        self.finish = FinishState(reason, None if self._state is None else status, is_withheld)
        self._transcript.flush()
