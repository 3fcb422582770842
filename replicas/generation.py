"""One choice of one request, from its first token to its `Finish`."""

from collections import deque
from dataclasses import dataclass

import torch

from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.vocabulary import Vocabulary
from replicas.drafting.drafter import Drafter, Drafting
from replicas.events import ConstraintStatus, Event, Finish, FinishReason, TokenLogprob
from replicas.request import GenerationRequest
from replicas.sampling.logprobs import token_logprob
from replicas.sampling.masks import TokenMasks
from replicas.sampling.sampler import Draw, rank
from replicas.scheduling.sequence import Sequence
from replicas.transcript import Transcript


@dataclass(frozen=True, eq=False)
class Job:
    """One submission of a request. Jobs are told apart by identity, so request ids need not be unique."""

    request: GenerationRequest
    constraint: LoadedConstraint | None = None


class Generation:
    def __init__(self, job: Job, choice: int, vocabulary: Vocabulary, drafting: Drafting) -> None:
        request = job.request
        self.job = job
        self.sequence = Sequence(list(request.prompt_ids))
        budget = None if request.on_max_tokens == "truncate" else request.max_tokens
        self.guide = None if job.constraint is None else Guide(job.constraint, budget)
        self.finished = False
        self._drafter = Drafter(drafting, request.prompt_ids, self.guide)
        self._request = request
        self._choice = choice
        self._vocabulary = vocabulary
        # A constrained answer is exactly the bytes that its guide accepted.
        drop_leading_space = request.starts_text and vocabulary.adds_prefix_space and self.guide is None
        self._transcript = Transcript(choice, vocabulary, request.stop, drop_leading_space)
        self._uncertain: deque[tuple[int, TokenLogprob | None]] = deque()
        """The newest tokens, which the guide may yet take back."""

    def propose(self, limit: int, least_odds: float) -> list[int]:
        room = self._request.max_tokens - self._output_length - 1
        return self._drafter.propose(min(limit, room), least_odds) if min(limit, room) > 0 else []

    def draws(self, draft: tuple[int, ...]) -> list[Draw]:
        """One for the next token, and one for what would follow each token of the draft."""
        output = self._output
        return [
            Draw(self._request, self._choice, [*output, *draft[:count]]) for count in range(len(draft) + 1)
        ]

    def fill_masks(self, masks: TokenMasks, first_row: int, draft: tuple[int, ...]) -> None:
        for count in range(len(draft) + 1) if self.guide is None else self.guide.supposing(draft):
            may_end = self._output_length + count >= self._request.min_tokens
            masks.fill(first_row + count, self.guide, may_end)

    def advance(self, token_id: int | None, logits: torch.Tensor, draw: Draw) -> list[Event]:
        """Adds the token that was drawn from a row of masked logits, unless the guide decides otherwise."""
        if token_id is None:
            raise RuntimeError("No token can be sampled: the mask is empty or the logits are not finite.")
        if self.guide is not None:
            forced = self._drafter.forced_token()
            token_id = self.guide.advance(token_id if forced is None else forced, lambda: rank(logits, draw))
            if token_id is None:
                for _ in range(self._output_length - len(self.guide)):
                    self.sequence.tokens.pop()
                    self._uncertain.pop()
                self._drafter.restart(self._output)
                return []
        if token_id in self._vocabulary.eos_ids:
            # An answer that fills its budget is asked once more, to learn whether the model meant to stop.
            self.sequence.tokens += [token_id] * (self._output_length < self._request.max_tokens)
            return self._finish_whole()
        self.sequence.tokens.append(token_id)
        self._drafter.observe(token_id)
        top = self._request.top_logprobs
        logprob = None if top is None else token_logprob(logits, token_id, top, self._vocabulary)
        self._uncertain.append((token_id, logprob))
        return self.settle()

    def settle(self) -> list[Event]:
        """Ends the answer if no token can follow, as may be so from the start. Returns what can be sent."""
        guide = self.guide
        is_cut = self._output_length >= self._request.max_tokens and not self._closes_validly
        certain = self._output_length if guide is None or is_cut else guide.certain
        while (count := self._output_length - len(self._uncertain)) < certain:
            self._transcript.append(*self._uncertain.popleft())
            if count + 1 >= self._request.min_tokens and self._transcript.cut_at_stop_string(
                self._may_stop_at
            ):
                return self._finish_whole() if self._closes_validly else self._finish("stop", "truncated")
        if guide is not None and guide.must_end:
            return self._finish_whole()
        return self._finish("length", "truncated") if is_cut else [*self._transcript.release()]

    @property
    def _output(self) -> list[int]:
        return self.sequence.tokens[len(self._request.prompt_ids) :]

    @property
    def _output_length(self) -> int:
        return len(self.sequence.tokens) - len(self._request.prompt_ids)

    @property
    def _closes_validly(self) -> bool:
        return self.guide is not None and self.guide.is_bounded

    def _may_stop_at(self, length: int) -> bool:
        return self.guide is None or self.guide.may_stop_at(length)

    def _finish_whole(self) -> list[Event]:
        if self.guide is None:
            return self._finish("stop", "satisfied")
        self.guide.confirm(self._transcript.text)
        intervention = self.guide.intervention
        is_own_stop = intervention is None or self._request.on_max_tokens == "close_as_stop"
        return self._finish("stop" if is_own_stop else "length", intervention or "satisfied")

    def _finish(self, reason: FinishReason, status: ConstraintStatus) -> list[Event]:
        self.finished = True
        finish = Finish(
            choice=self._choice,
            reason=reason,
            constraint_status=None if self.guide is None else status,
            completion_tokens=self._output_length,
            cached_prompt_tokens=self.sequence.reused or 0,
        )
        return [*self._transcript.flush(), finish]
