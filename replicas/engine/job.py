"""One submission of a request, and what a step hands to each of its choices."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch

from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.budget import min_budget_of
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.adapters.lora import Lora
from replicas.request import GenerationRequest
from replicas.sampling.sampler import Draw
from replicas.scheduling.images import PlacedImage
from replicas.scheduling.sequence import Group, Sequence

_NO_ADAPTER = bytes(32)  # as long as a digest, so that no salt can stand for one


@dataclass(frozen=True, eq=False)
class Job:
    """Jobs are told apart by identity, so request ids need not be unique."""

    request: GenerationRequest
    constraint: LoadedConstraint | None = None
    images: tuple[PlacedImage, ...] = ()
    adapter: Lora | None = None

    @property
    def salt(self) -> bytes:
        """What one adapter has computed is of no use to another."""
        return (self.adapter.digest if self.adapter else _NO_ADAPTER) + self.request.cache_salt

    def new_sequence(self, tokens: list[int], group: Group) -> Sequence:
        return Sequence(tokens, group=group, salt=self.salt, images=self.images, adapter=self.adapter)

    @property
    def awaits_text(self) -> bool:
        return self.constraint is not None and self.constraint.awaits_text

    def with_quotes_bound(self) -> Self:
        """This reads the request's text, so it belongs off the engine's thread and the event loop."""
        if not (self.constraint and self.awaits_text):
            return self
        request, constraint = self.request, self.constraint.quoting(self.request.quotable)
        # The ingress fitted the budget to any string, and the shortest quote may be longer.
        least, rule = min_budget_of(constraint), request.thinking
        spare = request.max_tokens - least - (len(rule.opening) + len(rule.closing) + 1 if rule else 0)
        if spare < 0 and request.on_max_tokens != "truncate":
            raise ConstraintError(
                f"With its quotes, a valid answer needs a budget of at least {request.max_tokens - spare} "
                f"tokens, and this request has {request.max_tokens}.",
                "budget_too_small",
            )
        if rule and 0 <= spare < rule.limit:
            request = replace(request, thinking=replace(rule, limit=spare + 1))
        return replace(self, request=request, constraint=constraint)


class Sampled(NamedTuple):
    """A row of masked logits, and the token that was drawn from it."""

    token_id: int
    logits: torch.Tensor
    draw: Draw
    favourites: dict[int, float]
    """The logits of the likeliest tokens before the mask."""
    log_total: float
