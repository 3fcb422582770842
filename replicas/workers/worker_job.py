"""One request as a worker sees it: validated, and with its constraint loaded."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.budget import min_budget_of
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.request import GenerationRequest, ScoringRequest
from replicas.speculation.prompt_lookup import PromptText
from replicas.speculation.proposer import SpeculationContext


@dataclass(frozen=True, eq=False)
class WorkerJob:
    request: GenerationRequest
    constraint: LoadedConstraint | None
    context: SpeculationContext

    @classmethod
    def admit(
        cls, request: GenerationRequest, constraint: LoadedConstraint | None, context: SpeculationContext
    ) -> Self:
        _check_runnable(request, context)
        if constraint and constraint.awaits_text:
            constraint = constraint.quoting(request.quotable)
            request = _fitted_to_quotes(request, constraint)
        return cls(request, constraint, context)

    @cached_property
    def prompt(self) -> PromptText:
        return PromptText(self.context.text_of(self.request.prompt_ids))


def _check_runnable(request: GenerationRequest, context: SpeculationContext) -> None:
    """Repeats the ingress's checks, since a bad request would stall or crash the engine's whole batch."""
    prompt, size = request.prompt_ids, len(context.vocabulary.tokens)
    if not prompt or len(prompt) + request.max_tokens > context.max_model_len:
        raise ValueError(
            f"The prompt must not be empty, and with max_tokens must fit {context.max_model_len}."
        )
    questions = request.questions if isinstance(request, ScoringRequest) else ()
    given = [
        prompt,
        [*request.sampling.logit_bias],
        *(ids for each in questions for ids in (each.token_ids, *each.labels)),
    ]
    if any(token_ids and not 0 <= min(token_ids) <= max(token_ids) < size for token_ids in given):
        raise ValueError(f"Token ids must be between 0 and {size - 1}.")


def _fitted_to_quotes(request: GenerationRequest, constraint: LoadedConstraint) -> GenerationRequest:
    """Checks the budget again.

    The ingress assumed any string would do, but the shortest quote may be longer.
    """
    least, rule = min_budget_of(constraint), request.thinking
    spare = request.max_tokens - least - (len(rule.opening) + len(rule.closing) + 1 if rule else 0)
    if spare < 0 and request.on_max_tokens != "truncate":
        raise ConstraintError(
            f"With its quotes, a valid answer needs a budget of at least {request.max_tokens - spare} "
            f"tokens, and this request has {request.max_tokens}.",
            "budget_too_small",
        )
    if rule and 0 <= spare < rule.limit:
        return replace(request, thinking=replace(rule, limit=spare + 1))
    return request
