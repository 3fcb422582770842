"""The parser's state after some text. The guide keeps one `Position` for each token."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from rpds import HashTrieMap

from grammar_cache.grammar.nodes import Embedded, NodeId
from grammar_cache.regular.charset import CharSet


class Frame:
    """One visit to a node, shared by all threads that entered it at the same character."""

    __slots__ = ("callers", "cheapest_exit", "checking", "exits", "is_shared", "scope", "start")

    def __init__(self, start: int, scope: tuple[int, int]) -> None:
        self.start = start
        self.scope = scope
        """The offset of the innermost enclosing `Scope`, and the number of enclosing scopes."""
        self.checking = False
        """Whether a check has yet to pass before this frame's text is certain."""
        self.is_shared = False
        """Whether other offsets and answers reuse the frame. If so, `start` and `scope[0]` mean nothing."""
        self.callers: list[Thread] = []
        """The threads to resume once the node is complete."""
        self.exits: list[Thread] | None = None
        self.cheapest_exit: tuple[int, Thread] | None = None
        """Cached by `Endings`: the cost of all that follows the node, and the caller to resume."""


Thread = tuple[NodeId, int, Frame]
"""A node, the progress made in it, and its frame."""


class Threads(list[Thread]):
    """A position's live threads. Inside a string the list is reused, so facts about it are cached here."""

    unchanged_by: tuple[int, ...] = ()
    """The characters (as `CharSet.edges`) that lead back to these same threads and do nothing else."""
    following: CharSet | None = None
    forced_text: str | None = None
    """Cached by `Cursor`."""
    cheapest: tuple[int, Thread] | None = None
    """Cached by `Endings`."""
    _checking: bool | None = None

    @property
    def checking(self) -> bool:
        if self._checking is None:
            self._checking = any(frame.checking for _, _, frame in self)
        return self._checking


class Trail(NamedTuple):
    """The text so far, as a chain of pieces."""

    before: "Trail | None"
    start: int
    piece: str

    def between(self, start: int, stop: int) -> str:
        pieces = [self.piece[: stop - self.start]]
        trail = self
        while trail.start > start and trail.before:
            trail = trail.before
            pieces.append(trail.piece)
        return "".join(reversed(pieces))[start - trail.start :]


class Siblings(NamedTuple):
    """The keys and unique items written so far, which may not come again in their scope."""

    starts: "HashTrieMap[Any, int]" = HashTrieMap()
    newest: tuple[Any, int] = (None, -1)

    def adding(self, key: Any, start: int) -> "Siblings | None":
        # A number is complete after each of its digits, and only its last form counts.
        starts = self.starts.discard(self.newest[0]) if self.newest[1] == start else self.starts
        return None if key in starts else Siblings(starts.insert(key, start), (key, start))


class Mark(NamedTuple):
    """Where a `Marked` node ended, or an `Announced` one began."""

    label: str | None
    offset: int


class EmbeddedSpan(NamedTuple):
    """A span that completed an `Embedded` node in any parse of the text. Each links to the previous span."""

    node: Embedded
    start: int
    stop: int
    before: "EmbeddedSpan | None"


@dataclass(slots=True)
class Position:
    """The parser's state after some text. With no threads and not `complete`, the text is rejected."""

    threads: Threads
    complete: bool
    length: int
    failed_check: int | None
    """The offset of the value whose check failed at the last accepted character, or at the next one."""
    trail: Trail | None
    siblings: Siblings
    marks: tuple[Mark, ...] = ()
    embedded: EmbeddedSpan | None = None

    @property
    def alive(self) -> bool:
        return self.complete or bool(self.threads)

    @property
    def checking(self) -> bool:
        return not self.complete and self.threads.checking

    @property
    def depth(self) -> int:
        return max((frame.scope[1] for _, _, frame in self.threads), default=0)

    def frames(self) -> set[Frame]:
        """The frames of the live threads, and every frame that waits for them."""
        found, frames = set[Frame](), {frame for _, _, frame in self.threads}
        while frames:
            found |= frames
            frames = {outer for frame in frames for _, _, outer in frame.callers} - found
        return found

    @property
    def text(self) -> str:
        return self.text_from(0)

    def text_from(self, offset: int) -> str:
        return self.trail.between(offset, self.length) if self.trail else ""
