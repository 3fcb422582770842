"""What a model replica answers with."""

from dataclasses import dataclass
from typing import Literal

FinishReason = Literal["stop", "length"]
ConstraintStatus = Literal["satisfied", "closed_early", "substituted", "truncated"]


@dataclass(frozen=True)
class TokenLogprob:
    token: bytes
    logprob: float
    """Always finite."""
    alternatives: tuple["TokenLogprob", ...] = ()


@dataclass(frozen=True)
class Content:
    """The next piece of one choice's answer. It never holds half a character."""

    choice: int
    text: str
    token_ids: tuple[int, ...]
    logprobs: tuple[TokenLogprob, ...] = ()


@dataclass(frozen=True)
class Finish:
    """The last event of one choice."""

    choice: int
    reason: FinishReason
    constraint_status: ConstraintStatus | None
    completion_tokens: int
    cached_prompt_tokens: int


Event = Content | Finish
