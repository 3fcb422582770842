"""What the ingress asks of a model replica. Plain data, already validated."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from grammar_cache.compiled import Intervention
from replicas.events import Event, Evidence, Finish, Thinking, TracedToken

OnMaxTokens = Literal["withhold", "close", "close_as_stop", "truncate"]
OnRepetition = Literal["close", "allow"]


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: dict[int, float] = field(default_factory=dict)

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-5  # dividing logits by less can overflow, and would change nothing

    @property
    def has_penalties(self) -> bool:
        return bool(self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1)


@dataclass(frozen=True)
class ThinkingRule:
    """How the model may think before it answers."""

    opening: tuple[int, ...]
    """The tokens that open a thought, or none if the prompt has opened one. A replica gets one at most."""
    closing: tuple[int, ...]
    """The tokens of the closing marker, and then `gap`."""
    gap: tuple[int, ...]
    closing_marker: str
    limit: int
    """The most tokens between the markers."""


class ImageFile(NamedTuple):
    content: bytes
    size: tuple[int, int]
    """The width and height, after any rotation, at which the image processor gets the image."""
    digest: bytes
    """A hash of `content` and `size`."""


@dataclass
class Delivered:
    """What a caller has been sent of one choice, which is all that another replica needs to resume it."""

    thought: list[int] = field(default_factory=list)
    thought_is_closed: bool = False
    thought_is_cut: bool = False
    answer: list[int] = field(default_factory=list)
    intervention: Intervention | None = None
    is_finished: bool = False
    evidence: list[Evidence] = field(default_factory=list)
    last_traced: TracedToken | None = None

    def add(self, event: Event) -> None:
        if isinstance(event, Finish):
            self.is_finished = True
            return
        if event.trace:
            self.last_traced = event.trace[-1]
        if isinstance(event, Thinking):
            self.thought += event.token_ids
            self.thought_is_closed, self.thought_is_cut = event.closes, event.is_cut
        else:
            self.answer += event.token_ids
            self.evidence += event.evidence
            self.intervention = event.intervention


@dataclass(frozen=True)
class GenerationRequest:
    prompt_ids: list[int]
    max_tokens: int
    """The limit for each choice. The prompt plus this many tokens fits the model's context."""
    seed: int = 0
    sampling: Sampling = field(default_factory=Sampling)
    n: int = 1
    min_tokens: int = 0
    stop: tuple[str, ...] = ()
    stop_token_ids: frozenset[int] = frozenset()
    on_max_tokens: OnMaxTokens = "close"
    """Unless this is "truncate", `max_tokens` is at least the constraint's `min_budget`."""
    on_repetition: OnRepetition = "close"
    top_logprobs: int | None = None
    """How many alternatives to report beside each token's logprob. None reports no logprobs at all."""
    starts_text: bool = False
    """Whether the answer is a text of its own, like a chat turn, rather than the prompt's continuation."""
    thinking: ThinkingRule | None = None
    thought_is_cut: bool = False
    """Whether the prompt has an empty thought only because the budget had no room for a real one."""
    delivered: tuple[Delivered, ...] = ()
    """What the caller has been sent of each choice, if another replica began the request."""
    priority: int = 0
    """Lower goes first."""
    cache_salt: bytes = b""
    """Only requests with the same salt share cached prefixes."""
    group_id: str | None = None
    """Requests with the same id, such as the prompts of one completion, are scheduled as one request."""
    wants_fields: bool = False
    wants_trace: bool = False
    quotable: tuple[str, ...] = ()
    """The texts that `x-quote` may copy from."""
    images: tuple[ImageFile, ...] = ()
    """In the order of their tokens in the prompt."""
    adapter: str | None = None
    """A folder or a hub id, from the config."""

    def unfinished(self) -> dict[int, Delivered]:
        choices = enumerate(self.delivered or [Delivered() for _ in range(self.n)])
        return {choice: delivered for choice, delivered in choices if not delivered.is_finished}


class Question(NamedTuple):
    token_ids: list[int]
    labels: list[list[int]]
    """The candidate continuations of `token_ids`. Each of their tokens gets a logprob."""

    @property
    def longest(self) -> int:
        """The number of tokens in the question and its longest label."""
        return len(self.token_ids) + max(map(len, self.labels))


@dataclass(frozen=True)
class ScoringRequest(GenerationRequest):
    """Each choice is a question that follows the prompt. Nothing is sampled: `Finish` holds the scores."""

    questions: tuple[Question, ...] = ()

    @classmethod
    def of(cls, prompt_ids: list[int], questions: list[Question], **fields: Any) -> Self:
        longest = max(each.longest for each in questions)
        return cls(prompt_ids, longest, n=len(questions), questions=tuple(questions), **fields)
