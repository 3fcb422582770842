"""The answer of one choice, after any thinking: which tokens it takes, what can be sent, and when it ends."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grammar_cache.compiled import Intervention
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.calls import CallSplitter
from replicas.drafting.drafter import Drafter, Drafting
from replicas.events import ConstraintStatus, Content, FinishReason, Text, TokenLogprob
from replicas.request import GenerationRequest
from replicas.transcript import Transcript


class Outcome(NamedTuple):
    reason: FinishReason
    status: ConstraintStatus | None


class Answer:
    def __init__(
        self,
        request: GenerationRequest,
        constraint: LoadedConstraint | None,
        choice: int,
        drafting: Drafting,
        thought: list[int],
    ) -> None:
        self.token_ids: list[int] = []
        self.outcome: Outcome | None = None
        self.max_tokens = request.max_tokens - len(thought)
        self.min_tokens = request.min_tokens - len(thought)
        budget = None if request.on_max_tokens == "truncate" else self.max_tokens
        self.guide = None if constraint is None else Guide(constraint, budget)
        self._request = request
        self._vocabulary = vocabulary = drafting.vocabulary
        self._drafter = Drafter(drafting, request.prompt_ids + thought, self.guide)
        if constraint is None:
            drop_leading_space = request.starts_text and vocabulary.adds_prefix_space
            self._transcript = Transcript(choice, vocabulary.text, request.stop, drop_leading_space)
        else:  # A constrained answer is exactly the bytes that its guide accepted.
            self._transcript = Transcript(choice, vocabulary.tokens.__getitem__, request.stop)
        self._calls = constraint and constraint.callables and CallSplitter(constraint.callables.heads)
        self._uncertain: deque[tuple[int, TokenLogprob | None]] = deque()
        """The newest tokens, which the guide may yet take back."""

    def resume(self, token_ids: list[int], intervention: Intervention | None) -> None:
        """Takes up an answer that was sent as far as `token_ids`."""
        if self.guide is not None:
            self.guide.replay(token_ids, intervention)
        self.token_ids += token_ids
        self._drafter.restart(token_ids)
        for token_id in token_ids:
            self._transcript.append(token_id, None)
        self._parts(self._transcript.flush())

    def propose(self, limit: int, least_odds: float) -> list[int]:
        limit = min(limit, self.max_tokens - len(self.token_ids) - 1)
        return self._drafter.propose(limit, least_odds) if limit > 0 else []

    def advance(
        self,
        drawn: int,
        scores: Callable[[], np.ndarray],
        logprob_of: Callable[[int], TokenLogprob | None],
    ) -> list[Text]:
        """Adds the token that was drawn, unless the guide takes another, or takes some back."""
        token_id: int | None = drawn
        if self.guide is not None:
            forced = self._drafter.forced_token()
            token_id = self.guide.advance(drawn if forced is None else forced, scores)
        if token_id is None:
            self._take_back()
            return []
        if token_id in self._vocabulary.eos_ids:
            # An answer that fills its budget is asked once more, to learn whether the model meant to stop.
            self.token_ids += [token_id] * (len(self.token_ids) < self.max_tokens)
            return self._finish_whole()
        self.token_ids.append(token_id)
        self._drafter.observe(token_id)
        self._uncertain.append((token_id, logprob_of(token_id)))
        return self.settle()

    def settle(self) -> list[Text]:
        """Ends the answer if no token can follow, as may be so from the start. Returns what can be sent."""
        guide, length = self.guide, len(self.token_ids)
        closes_validly = guide is not None and guide.is_bounded
        is_cut = length >= self.max_tokens and not closes_validly
        certain = length if guide is None or is_cut else guide.certain
        while (count := length - len(self._uncertain)) < certain:
            self._transcript.append(
                *self._uncertain.popleft(), guide is None or guide.is_settled_at(count + 1)
            )
            if count + 1 >= self.min_tokens and self._transcript.cut_at_stop_string(self._may_stop_at):
                return self._finish_whole() if closes_validly else self._finish("stop", "truncated")
        if guide is not None and guide.must_end:
            return self._finish_whole()
        if is_cut:
            return self._finish("length", "truncated")
        if guide is not None and self._calls:
            settled = self._calls.settled_length(self._transcript.text, guide.marks)
            return self._parts(self._transcript.release(settled))
        return self._parts(self._transcript.release())

    def _take_back(self) -> None:
        while len(self.token_ids) > len(self.guide or ()):
            self.token_ids.pop()
            self._uncertain.pop()
        self._drafter.restart(self.token_ids)

    def _may_stop_at(self, length: int) -> bool:
        return self.guide is None or self.guide.may_stop_at(length)

    def _finish_whole(self) -> list[Text]:
        if self.guide is None:
            return self._finish("stop", "satisfied")
        self.guide.confirm(self._transcript.text)
        intervention = self.guide.intervention
        is_own_stop = intervention is None or self._request.on_max_tokens == "close_as_stop"
        return self._finish("stop" if is_own_stop else "length", intervention or "satisfied")

    def _finish(self, reason: FinishReason, status: ConstraintStatus) -> list[Text]:
        self.outcome = Outcome(reason, None if self.guide is None else status)
        return self._parts(self._transcript.flush(), is_cut=status in ("truncated", "closed_early"))

    def _parts(self, pieces: list[Content], is_cut: bool = False) -> list[Text]:
        if self.guide is None:
            return [*pieces]
        parts: list[Text] = [*pieces]
        if self._calls:
            text, marks = self._transcript.text, self.guide.marks
            parts = [part for piece in pieces for part in self._calls.split(piece, text, marks, is_cut)]
        intervention = self.guide.certain_intervention
        return [replace(part, intervention=intervention) for part in parts] if intervention else parts
