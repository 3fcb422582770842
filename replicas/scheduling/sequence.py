"""A sequence (its tokens, and how many are in the KV cache), and the span of it that one step feeds."""

from dataclasses import dataclass, field
from typing import Any

from replicas.scheduling.images import PlacedImage


@dataclass(eq=False)
class Group:
    """The sequences of one request. Slots, pages and a step's tokens are shared out among groups."""

    priority: int = 0
    """Lower goes first."""
    overtaken: int = 0
    """How often a later group was admitted while this one was waiting for its first slot."""


@dataclass(eq=False, slots=True)
class Sequence:
    tokens: list[int]
    """Every known token: the prompt, then the answer so far."""
    num_computed_tokens: int = 0
    """How many of `tokens` have their keys and values in `pages`."""
    pages: list[int] = field(default_factory=list)
    page_keys: list[bytes] = field(default_factory=list)
    """The prefix-cache key of each full page. Full pages may be shared, so they are never written again."""
    window_pages: dict[int, int] = field(default_factory=dict)
    """For sliding-window layers: the pages inside the window, keyed by their index in `pages`."""
    snapshots: dict[int, int] = field(default_factory=dict)
    """For recurrent layers: state snapshots, keyed by the number of tokens that they cover."""
    has_long_rope: bool = False
    """Whether the cached keys use LongRoPE's long-context frequencies."""
    num_cached_tokens: int | None = None
    """How many tokens the prefix cache supplied when the sequence first ran."""
    group: Group = field(default_factory=Group)
    salt: bytes = b""
    """Only sequences with the same salt share pages."""
    last_step: int = 0
    """The step in which the sequence was last fed or admitted."""
    is_long: bool = False
    """Whether the sequence is still prefilling a prompt that was too long for one step."""
    images: tuple[PlacedImage, ...] = ()
    adapter: Any = None
    """The LoRA adapter, opaque to the scheduler. `salt` tells adapters apart."""
    index: int = 0
    """The running sequence's row in the device's tables, such as the page table."""
    listed_pages: int = 0
    """How many of `pages` the device's page table already lists."""
    is_ready: bool = True
    """False from the step that samples the sequence until its worker's verdict arrives."""
    spec_token_ids: tuple[int, ...] = ()
    """The draft: the worker's guess at the next tokens."""
    unverified_token_ids: tuple[int, ...] = ()
    """Draft or run-ahead tokens that are already in the KV cache. They count as computed once accepted."""
    rewinds: int = 0
    """How often the sequence has been rewound."""

    def digests_between(self, start: int, stop: int) -> bytes:
        """The digests of the images that begin in this range.

        Placeholder tokens are the same for any image.
        """
        return b"".join(each.image.digest for each in self.images if start <= each.positions[0] < stop)

    def block_around(self, stop: int) -> range | None:
        """The block of image tokens that a span ending at `stop` would split, if any."""
        blocks = (block for each in self.images for block in each.blocks)
        return next((block for block in blocks if block.start < stop < block.stop), None)

    @property
    def num_uncomputed_tokens(self) -> int:
        return len(self.tokens) - self.num_computed_tokens


@dataclass(slots=True)
class Span:
    """The tokens of one sequence that a step feeds: uncomputed tokens and, if none is left over, a draft.

    A span that runs ahead holds only the token that the last step sampled, which is still on the device. Its
    id is given as `~row`, where `row` is that token's logit row in the last step.
    """

    sequence: Sequence
    start: int
    token_ids: tuple[int, ...]
    logits: int
    """How many final tokens need logits: none in mid-prefill, otherwise the last known token and the draft.
    """

    def __len__(self) -> int:
        return len(self.token_ids)

    @property
    def is_ahead(self) -> bool:
        return self.token_ids[0] < 0

    @property
    def stop(self) -> int:
        return self.start + len(self.token_ids)

    @property
    def known_stop(self) -> int:
        return self.stop - len(self.draft)

    @property
    def draft(self) -> tuple[int, ...]:
        return self.token_ids[1 - self.logits :] if self.logits > 1 else ()
