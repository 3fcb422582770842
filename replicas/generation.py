"""One choice of one request, from its first token to its `Finish`: perhaps a thought, and then the answer."""

from dataclasses import dataclass
from functools import partial

import torch

from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.answer import Answer
from replicas.delivered import Delivered
from replicas.drafting.drafter import Drafting
from replicas.events import Event, Finish, Text, TokenLogprob
from replicas.request import GenerationRequest, ThinkingRule
from replicas.sampling.logprobs import token_logprob
from replicas.sampling.masks import TokenMasks
from replicas.sampling.sampler import Draw, rank
from replicas.scheduling.sequence import Sequence
from replicas.thinking import Thought


@dataclass(frozen=True, eq=False)
class Job:
    """One submission of a request. Jobs are told apart by identity, so request ids need not be unique."""

    request: GenerationRequest
    constraint: LoadedConstraint | None = None


class Generation:
    def __init__(self, job: Job, choice: int, drafting: Drafting) -> None:
        self.job = job
        self.sequence = Sequence(list(job.request.prompt_ids))
        self._request = job.request
        self._choice = choice
        self._vocabulary = drafting.vocabulary
        self._new_answer = partial(Answer, job.request, job.constraint, choice, drafting)
        self._thought_ids: list[int] = []
        self._stage: Thought | Answer
        rule = job.request.thinking
        self._stage = self._new_thought(rule) if rule and not rule.opening else self._new_answer([])

    @property
    def finished(self) -> bool:
        return isinstance(self._stage, Answer) and self._stage.outcome is not None

    def start(self, delivered: Delivered) -> list[Event]:
        """Goes on from what the caller has already. An answer may be over before its next token."""
        if delivered.thought_is_closed:
            self._thought_ids = list(delivered.thought)
            self._stage = self._new_answer(self._thought_ids)
        elif delivered.thought and self._request.thinking:
            self._stage = self._new_thought(self._request.thinking)
            self._stage.resume(delivered.thought)
        if isinstance(self._stage, Answer):
            self._stage.resume(delivered.answer, delivered.intervention)
        return self._publish(self._stage.settle() if isinstance(self._stage, Answer) else [])

    def propose(self, limit: int, least_odds: float) -> list[int]:
        if isinstance(self._stage, Thought) or self._thought_on_offer:
            return []
        return self._stage.propose(limit, least_odds)

    def draws(self, draft: tuple[int, ...]) -> list[Draw]:
        """One for the next token, and one for what would follow each token of the draft."""
        output = self.sequence.tokens[len(self._request.prompt_ids) :]
        return [
            Draw(self._request, self._choice, [*output, *draft[:count]]) for count in range(len(draft) + 1)
        ]

    def fill_masks(self, masks: TokenMasks, first_row: int, draft: tuple[int, ...]) -> None:
        stage = self._stage
        if isinstance(stage, Thought):
            masks.fill(first_row, None, may_end=True)
            return
        for count in range(len(draft) + 1) if stage.guide is None else stage.guide.supposing(draft):
            masks.fill(first_row + count, stage.guide, len(stage.token_ids) + count >= stage.min_tokens)
        if rule := self._thought_on_offer:
            masks.allow(first_row, rule.opening[0])

    def advance(self, token_id: int | None, logits: torch.Tensor, draw: Draw) -> list[Event]:
        """Adds the token that was drawn from a row of masked logits, or what must stand in its place."""
        if token_id is None:
            raise RuntimeError("No token can be sampled: the mask is empty or the logits are not finite.")
        if (rule := self._thought_on_offer) and token_id == rule.opening[0]:
            self._stage = self._new_thought(rule)
            return self._publish([])
        if isinstance(self._stage, Answer):
            scores, logprob_of = partial(rank, logits, draw), partial(self._logprob, logits)
            return self._publish(self._stage.advance(token_id, scores, logprob_of))
        parts: list[Text] = [*self._stage.advance(token_id)]
        if self._stage.is_closed:
            self._stage = self._new_answer(self._thought_ids)
            parts += self._stage.settle()
        return self._publish(parts)

    @property
    def _thought_on_offer(self) -> ThinkingRule | None:
        """Where the prompt has not opened a thought, the model may do so with its first token."""
        is_first = len(self.sequence.tokens) == len(self._request.prompt_ids)
        return self._request.thinking if is_first and isinstance(self._stage, Answer) else None

    def _new_thought(self, rule: ThinkingRule) -> Thought:
        thought = Thought(rule, self._choice, self._vocabulary)
        self._thought_ids = thought.token_ids
        return thought

    def _logprob(self, logits: torch.Tensor, token_id: int) -> TokenLogprob | None:
        top = self._request.top_logprobs
        return None if top is None else token_logprob(logits, token_id, top, self._vocabulary)

    def _publish(self, parts: list[Text]) -> list[Event]:
        """Brings the sequence up to date, and adds the `Finish` if it is due."""
        answer = self._stage if isinstance(self._stage, Answer) else None
        output = self._thought_ids + (answer.token_ids if answer else [])
        self.sequence.tokens[len(self._request.prompt_ids) :] = output
        if not answer or not answer.outcome:
            return [*parts]
        cached_prompt_tokens = min(self.sequence.reused or 0, len(self._request.prompt_ids))
        return [
            *parts,
            Finish(self._choice, *answer.outcome, len(output), cached_prompt_tokens, len(self._thought_ids)),
        ]
