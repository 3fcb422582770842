"""One choice of one request, from its first token to its `Finish`."""

from dataclasses import dataclass

import torch

from grammar_cache.guide import LoadedConstraint
from grammar_cache.vocabulary import Vocabulary
from replicas.events import ConstraintStatus, Event, Finish, FinishReason
from replicas.request import GenerationRequest
from replicas.sampling.logprobs import token_logprob
from replicas.sampling.sampler import sample
from replicas.scheduling.sequence import Sequence
from replicas.transcript import Transcript


@dataclass(frozen=True, eq=False)
class Job:
    """One submission of a request. Jobs are told apart by identity, so request ids need not be unique."""

    request: GenerationRequest
    constraint: LoadedConstraint | None = None


class Generation:
    def __init__(self, job: Job, choice: int, vocabulary: Vocabulary) -> None:
        self.job = job
        self.sequence = Sequence(list(job.request.prompt_ids))
        self.guide = None if job.constraint is None else job.constraint.new_guide()
        self.finished = False
        self._request = job.request
        self._choice = choice
        self._vocabulary = vocabulary
        # A constrained answer is exactly the bytes that its guide accepted.
        drop_leading_space = job.request.starts_text and vocabulary.adds_prefix_space and self.guide is None
        self._transcript = Transcript(choice, vocabulary, job.request.stop, drop_leading_space)

    @property
    def may_end(self) -> bool:
        return self._output_length >= self._request.min_tokens

    def advance(self, logits: torch.Tensor) -> list[Event]:
        """Samples the next token from a row of masked logits, and adds it to the answer."""
        output = self.sequence.tokens[len(self._request.prompt_ids) :]
        token_id = sample(logits, self._request, self._choice, output)
        self.sequence.tokens.append(token_id)
        if token_id in self._vocabulary.eos_ids:
            return self._finish("stop", "satisfied")
        if self.guide is not None:
            self.guide.accept(token_id)
        top = self._request.top_logprobs
        logprob = None if top is None else token_logprob(logits, token_id, top, self._vocabulary)
        self._transcript.append(token_id, logprob)
        if self.may_end and self._transcript.cut_at_stop_string():
            return self._finish("stop", "truncated")
        return self.settle()

    def settle(self) -> list[Event]:
        """Ends the answer if no token can follow, as may be so from the start. Returns what can be sent."""
        if self.guide is not None and self.guide.must_end:
            return self._finish("stop", "satisfied")
        if self._output_length >= self._request.max_tokens:
            return self._finish("length", "truncated")
        return [*self._transcript.release()]

    @property
    def _output_length(self) -> int:
        return len(self.sequence.tokens) - len(self._request.prompt_ids)

    def _finish(self, reason: FinishReason, status: ConstraintStatus) -> list[Event]:
        if self.guide is not None and status == "satisfied":
            self.guide.confirm()
        self.finished = True
        finish = Finish(
            choice=self._choice,
            reason=reason,
            constraint_status=None if self.guide is None else status,
            completion_tokens=self._output_length,
            cached_prompt_tokens=self.sequence.reused or 0,
        )
        return [*self._transcript.flush(), finish]
