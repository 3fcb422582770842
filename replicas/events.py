"""The typed events that a model replica streams back to the ingress."""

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
    """The logprob of a token that was supplied rather than sampled. No mask is applied."""

    token_id: int
    rank: int | None = None
    """1 for the likeliest token. Computed only if alternatives were requested."""


class Evidence(NamedTuple):
    """The unmasked logits behind one token of an answer, from which confidence is estimated."""

    logit: float
    top_logits: dict[int, float]
    """The logits of the few likeliest tokens, in descending order."""
    log_total: float
    sampled: int
    """The sampled token, which the guide may have refused."""
    steering: Intervention | None


class TracedToken(NamedTuple):
    token: bytes
    how: TokenOrigin
    step: int
    """Counted from 1, over the steps that this choice took part in."""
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
    """Whether this entry stands for an omitted key or for the end of a list."""


@dataclass(frozen=True)
class Delta:
    """The next chunk of one choice. A chunk never ends inside a character."""

    choice: int
    text: str
    token_ids: tuple[int, ...] = ()
    """The tokens since the last event, including the model's thinking and tool-call markers."""
    logprobs: tuple[TokenLogprob, ...] = ()
    intervention: Intervention | None = None
    """How the answer so far differs from what the model would have chosen, if it does."""
    evidence: tuple[Evidence, ...] = ()
    """One per token, if the request asks for fields. Another replica needs them to resume the answer."""
    trace: tuple[TracedToken, ...] = ()
    """One per token, if the request asks for a trace."""


@dataclass(frozen=True)
class Thinking(Delta):
    closes: bool = False
    is_cut: bool = False
    """Whether the thinking limit, rather than the model, closed the thought."""


class Content(Delta):
    pass


class CallStart(Delta):
    """Starts a tool call. `text` is the tool's whole name."""


class Arguments(Delta):
    """The next chunk of the latest tool call's JSON arguments."""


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
