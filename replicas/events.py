"""What a model replica answers with."""

from dataclasses import dataclass
from typing import Literal

from grammar_cache.compiled import Intervention

FinishReason = Literal["stop", "length"]
ConstraintStatus = Literal["satisfied", "closed_early", "substituted", "truncated"]


@dataclass(frozen=True)
class TokenLogprob:
    token: bytes
    logprob: float
    """Always finite."""
    alternatives: tuple["TokenLogprob", ...] = ()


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


@dataclass(frozen=True)
class Thinking(Delta):
    closes: bool = False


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


Event = Delta | Finish
