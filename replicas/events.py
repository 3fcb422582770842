"""What a model replica answers with."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from grammar_cache.compiled import Intervention

FinishReason = Literal["stop", "length"]
ConstraintStatus = Literal["satisfied", "closed_early", "substituted", "truncated"]
Origin = Literal["model", "forced", "overruled", "closed_early", "substituted"]
TokenOrigin = Literal["chosen", "drafted", "forced"]


@dataclass(frozen=True)
class TokenLogprob:
    token: bytes
    logprob: float
    """Always finite."""
    alternatives: tuple["TokenLogprob", ...] = ()


@dataclass(frozen=True, kw_only=True)
class GivenLogprob(TokenLogprob):
    """Of a token that was given rather than drawn. No mask has touched it."""

    token_id: int
    rank: int | None = None
    """1 for the likeliest. It is worked out only along with alternatives."""


class Evidence(NamedTuple):
    """What the model made of one token of an answer, before any mask."""

    logit: float
    top_logits: dict[int, float]
    """The logits of its few likeliest tokens, the likeliest first."""
    log_total: float
    sampled: int
    """The token that was drawn, which the guide may have refused."""
    steering: Intervention | None


class TracedToken(NamedTuple):
    token: bytes
    how: TokenOrigin
    step: int
    """Counted from 1, among the steps that its choice took part in."""
    seconds: float
    """Since the choice reached the engine."""


class Alternative(NamedTuple):
    value: Any
    probability: float


@dataclass(frozen=True)
class AssessedField:
    pointer: str
    call: int | None
    text: str | None
    """A string's value, or a number as it is written."""
    is_number: bool
    confidence: float
    origin: Origin
    alternatives: tuple[Alternative, ...] = ()
    is_absent: bool = False
    """Whether it stands for a key that was left out, or for the end of a list."""


@dataclass(frozen=True)
class Delta:
    """The next piece of one choice. It never holds half a character."""

    choice: int
    text: str
    token_ids: tuple[int, ...] = ()
    """The tokens since the last event, with those of the dialect's own markers."""
    logprobs: tuple[TokenLogprob, ...] = ()
    intervention: Intervention | None = None
    """How the answer so far differs from what the model would have chosen, if it does."""
    evidence: tuple[Evidence, ...] = ()
    """For each token, if the request asks for fields. A replica that resumes the answer will need it."""
    trace: tuple[TracedToken, ...] = ()
    """For each token, if the request asks for it."""


@dataclass(frozen=True)
class Thinking(Delta):
    closes: bool = False
    is_cut: bool = False
    """Whether its limit closed it, and not the model."""


class Content(Delta):
    pass


class CallStart(Delta):
    """Its text is the tool's whole name."""


class Arguments(Delta):
    """More of the JSON of the call that started last."""


@dataclass(frozen=True)
class Finish:
    """The last event of one choice."""

    choice: int
    reason: FinishReason
    constraint_status: ConstraintStatus | None
    completion_tokens: int
    cached_prompt_tokens: int
    thinking_tokens: int = 0
    """How many of the completion's tokens came before the answer."""
    fields: tuple[AssessedField, ...] | None = None
    scores: tuple[tuple[GivenLogprob, ...], ...] = ()
    """For a scoring request: each token of each label."""
    stopped_by: str | int | None = None
    """The request's stop string or stop token, if one ended the answer."""
    is_withheld: bool = False
    """Whether the content stops short of a valid answer, because the rest would not be the model's."""
    thought_is_cut: bool = False


Event = Delta | Finish
