"""A sequence: its tokens so far, and how many of them are in the KV cache already."""

from dataclasses import dataclass, field
from typing import Any

from replicas.scheduling.images import PlacedImage


@dataclass(eq=False)
class Group:
    """The sequences of one request. Slots, pages and a step's tokens are shared out among groups."""

    priority: int = 0
    """Lower goes first."""
    overtaken: int = 0
    """How often a later group was admitted while this one had no slot."""


@dataclass(eq=False, slots=True)
class Sequence:
    tokens: list[int]
    """Every known token: the prompt, then the answer so far."""
    cached: int = 0
    """How many of them have their keys and values in `pages`."""
    pages: list[int] = field(default_factory=list)
    page_keys: list[bytes] = field(default_factory=list)
    """The prefix-cache key of each full page. Those pages may be shared, so they are never written again."""
    window_pages: dict[int, int] = field(default_factory=dict)
    """For layers with a sliding window, the pages within it, by their place among the sequence's pages."""
    snapshots: dict[int, int] = field(default_factory=dict)
    """For recurrent layers, their state, by how many tokens it has taken in."""
    has_long_rope: bool = False
    """Whether its keys are rotated with LongRoPE's frequencies for long sequences."""
    reused: int | None = None
    """How many tokens the prefix cache supplied when the sequence first ran."""
    group: Group = field(default_factory=Group)
    salt: bytes = b""
    """Only sequences with the same salt share pages."""
    last_step: int = 0
    """When it was last fed or admitted."""
    is_long: bool = False
    """Whether it is still feeding a prompt that was too long for one step."""
    images: tuple[PlacedImage, ...] = ()
    adapter: Any = None
    """Only the model looks inside it. `salt` tells adapters apart."""
    index: int = 0
    """While it runs, its row in the tables that stay on the device."""
    listed_pages: int = 0
    """How many of its first pages the device's page table has."""
    is_ready: bool = True
    """False from a step that samples it until its worker has answered."""
    draft: tuple[int, ...] = ()
    """Its worker's guess at the tokens that come next."""
    speculated: tuple[int, ...] = ()
    """Tokens after the known ones whose keys and values are in `pages`. They count if they come true."""
    rewinds: int = 0
    """How often it has lost tokens."""

    def digests_between(self, start: int, stop: int) -> bytes:
        """Of the images that begin there. Their tokens alone are the same for any picture."""
        return b"".join(each.image.digest for each in self.images if start <= each.positions[0] < stop)

    def block_around(self, stop: int) -> range | None:
        """The block of an image that a span must not end within."""
        blocks = (block for each in self.images for block in each.blocks)
        return next((block for block in blocks if block.start < stop < block.stop), None)

    @property
    def num_uncomputed_tokens(self) -> int:
        return len(self.tokens) - self.cached


@dataclass(slots=True)
class Span:
    """The tokens of one sequence that a step feeds: some known ones and, if that is all of them, a draft.

    A span that runs ahead has only the token that the last step drew, which is still on the device. Its id is
    given as `~row`, for that step's row of logits.
    """

    sequence: Sequence
    start: int
    token_ids: tuple[int, ...]
    logits: int
    """How many of the last tokens need logits: none in mid-prompt, else the last known one and the draft."""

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
