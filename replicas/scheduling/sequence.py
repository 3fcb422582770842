"""A sequence is the tokens that are known, against the tokens that are in the KV cache."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Sequence:
    tokens: list[int]
    """Every known token: the prompt, then the answer so far."""
    cached: int = 0
    """How many of them have their keys and values in `pages`."""
    pages: list[int] = field(default_factory=list)
    page_keys: list[bytes] = field(default_factory=list)
    """The prefix-cache key of each full page. Those pages may be shared, so they are never written again."""
    reused: int | None = None
    """How many tokens the prefix cache supplied when the sequence first ran."""


@dataclass(frozen=True)
class Span:
    """The tokens of one sequence that a step feeds to the model: a prompt's chunk or a single new token."""

    sequence: Sequence
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def needs_logits(self) -> bool:
        """Whether the span reaches the last known token, so that the next one can be sampled."""
        return self.stop == len(self.sequence.tokens)
