"""Confidence in what an answer omits: optional keys, and further items at the end of a list."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from math import prod

from grammar_cache.errors import join_pointer
from grammar_cache.grammar.nodes import Members, Scope
from grammar_cache.grammar.parser import Parser
from grammar_cache.grammar.position import Position, Thread
from replicas.confidence.estimate import ConfidenceEstimator
from replicas.confidence.leaves import Leaf
from replicas.events import AssessedField, Origin

MAX_ABSENT_KEYS = 64
"""The most absent keys reported for one object. Thousands of optional keys would bury the real fields."""


class Omissions:
    """Call `before` with each leaf of one answer, in order."""

    def __init__(self, estimator: ConfidenceEstimator) -> None:
        self._estimator = estimator
        self._last: Leaf | None = None
        self._written = defaultdict[tuple[int | None, str], set[str]](set)
        """For each object, the pointers of its members."""
        self._keys = defaultdict[tuple[int | None, str], list[Leaf]](list)

    def before(self, leaf: Leaf) -> Iterator[AssessedField]:
        """The absent fields of the list or object that `leaf` closes, if it closes one."""
        last = self._last if self._last and self._last.call == leaf.call else None
        self._last, parent = leaf, (leaf.call, leaf.pointer.rpartition("/")[0])
        if leaf.pointer:
            self._written[parent].add(leaf.pointer)
            self._keys[parent] += [leaf] * (leaf.kind == "key")
        if leaf.kind == "array":
            yield self._absent(leaf, "-", self._estimator.chance_of_ending(last, leaf))
        elif leaf.kind == "object" or leaf.as_json.startswith("{"):
            yield from self._left_out(last, leaf)

    def _left_out(self, last: Leaf | None, end: Leaf) -> Iterator[AssessedField]:
        place = end.call, end.pointer
        written, keys = self._written.pop(place, set()), self._keys.pop(place, [])
        declared = self._declared(keys[-1] if keys else None, end)
        unwritten = (name for name in declared if join_pointer(end.pointer, name) not in written)
        if names := list(islice(unwritten, MAX_ABSENT_KEYS)):
            ending = self._estimator.chance_of_ending(last if written else None, end)
            for name in names:
                skipping = prod(1 - self._estimator.chance_of_key(key, name) for key in keys)
                yield self._absent(end, name, ending * skipping)

    def _declared(self, last_key: Leaf | None, end: Leaf) -> list[str]:
        """The keys that the object may have, under every branch of a union that is still open."""
        cursor_at, parser = self._estimator.cursor_at, self._estimator.cursor_at(end.start).parser
        offsets = range(end.start + end.as_json.startswith("{"), end.stop)
        positions: Iterable[Position] = (cursor_at(offset).position for offset in offsets)
        if last_key:  # after a discriminator, only a comma leads to the other keys
            positions = parser.read(cursor_at(end.start).position, ","), cursor_at(last_key.start).position
        found: list[Members] = next(
            filter(None, (_innermost_members(parser, each) for each in positions)), []
        )
        names = [{each.name: None for each in node.declared} for node in found] or [{}]
        return [name for name in names[0] if all(name in each for each in names)]

    def _absent(self, end: Leaf, step: str, confidence: float) -> AssessedField:
        origin: Origin = "closed_early" if self._estimator.was_closed_early(end) else "model"
        return AssessedField(
            join_pointer(end.pointer, step), end.call, None, False, confidence, origin, is_absent=True
        )


def _innermost_members(parser: Parser, position: Position) -> list[Members]:
    """The `Members` nodes of the object that the position is inside, or is about to enter."""
    nodes = parser.grammar.nodes
    ahead = {node_id for node_id in parser.next_nodes(position) if isinstance(nodes[node_id], Members)}
    threads, seen = set(position.threads), set[Thread]()
    while threads and not ahead:
        ahead = {node_id for node_id, _, _ in threads if isinstance(nodes.get(node_id), Members)}
        seen |= threads
        inside = (frame for node_id, _, frame in threads if not isinstance(nodes.get(node_id), Scope))
        threads = {caller for frame in inside for caller in frame.callers} - seen
    return [node for node in map(nodes.__getitem__, sorted(ahead)) if isinstance(node, Members)]
