"""The rules of a `Members` node: which keys may come next, and which are still required.

Sets of declared keys are bitmasks, with a bit for each key in the schema's order. The allowed keys are read
as a trie, a character at a time, so a step costs about the same among 5,000 keys as among five.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from grammar_cache.grammar.nodes import Members, NodeId

_FIELD = 2**32


class Progress(NamedTuple):
    """The parser's state inside a `Members` node. A thread holds it packed into one integer."""

    written: int = 0
    """The declared keys that have been written, as a bitmask."""
    others: int = 0
    """How many undeclared members there are. Counting stops where it no longer matters."""
    key: int = 0
    """The index of the first key that starts with the characters typed so far."""
    typed: int = -1
    """How many characters of the current key are typed: 0 after a comma, and -1 before the comma."""

    @staticmethod
    def unpacked(number: int) -> "Progress":
        rest, stage = divmod(number, _FIELD)
        rest, key = divmod(rest, _FIELD)
        return Progress(*divmod(rest, _FIELD), key, stage - 1)

    @property
    def packed(self) -> int:
        return ((self.written * _FIELD + self.others) * _FIELD + self.key) * _FIELD + self.typed + 1

    @property
    def size(self) -> int:
        return self.written.bit_count() + self.others


def live_part(node: Members, cost: Mapping[NodeId, int]) -> Members | None:
    """The node without its unsatisfiable members, which have no `cost`. None if it needs one of them."""
    declared = tuple(member for member in node.declared if member.whole in cost)
    others = node.others if all(other in cost for other in node.others) else ()
    lacks_required = any(member.required and member.whole not in cost for member in node.declared)
    if lacks_required or (not others and len(declared) < node.min):
        return None
    return replace(node, declared=declared, others=others)


class MemberRules:
    """Every `progress` that these methods take or return is a `Progress.packed`."""

    def __init__(self, node: Members, cost: Mapping[NodeId, int]) -> None:
        self._node = node
        self._cost = cost
        self._all = (1 << len(node.declared)) - 1
        self._required = sum(1 << index for index, member in enumerate(node.declared) if member.required)
        self._ordered = sum(1 << index for index, member in enumerate(node.declared) if member.ordered)
        self._branches = lru_cache(maxsize=4096)(self._find_branches)

    def steps(self, progress: int) -> Iterator[tuple[NodeId | str, int]]:
        """Each node or character that may come next, with the progress after it."""
        node, at = self._node, Progress.unpacked(progress)
        offered = self._offered(at)
        if at.typed < 0 and self._offers_other(at):
            others = at.others + (node.max is not None or at.others < node.min)
            yield node.others[bool(at.size)], Progress(at.written, others).packed
        if not offered:
            return
        if at.typed < 0 and at.size:
            yield node.comma, at._replace(typed=0).packed
        elif at.typed == len(node.declared[at.key].key):
            yield node.declared[at.key].value, Progress(at.written | 1 << at.key, at.others).packed
        else:
            typed = max(at.typed, 0)
            for character, keys in self._branches(at.key, typed).items():
                if keys & offered:
                    yield character, at._replace(key=_lowest(keys), typed=typed + 1).packed

    def may_end(self, progress: int) -> bool:
        at = Progress.unpacked(progress)
        return at.typed < 0 and at.size >= self._node.min and not self._missing(at)

    def rest(self, progress: int) -> Iterator[tuple[NodeId | str, int]]:
        """The cheapest way to finish: texts and whole nodes, each with its repeat count."""
        node, at = self._node, Progress.unpacked(progress)
        if at.typed >= 0:
            begun = self._begun(at)
            index = _lowest(begun & self._required) if begun & self._required else next(self._by_cost(begun))
            yield node.declared[index].key[at.typed :], 1
            yield node.declared[index].value, 1
            at = Progress(at.written | 1 << index, at.others)
        owed = list(_indices(self._missing(at)))
        short_by = max(node.min - at.size - len(owed), 0)
        fillers = list(islice(self._fillers(at), short_by))
        for size, index in enumerate(sorted(owed + fillers), start=at.size):
            yield node.comma, min(size, 1)
            yield node.declared[index].whole, 1
        if others := short_by - len(fillers):
            first = not (at.size or owed or fillers)
            yield node.others[0], first
            yield node.others[1], others - first

    def likely_keys(self, progress: int) -> list[str]:
        """The rest of the one or two likeliest keys, once one is begun. Models tend to keep schema order."""
        at = Progress.unpacked(progress)
        begun = self._begun(at) if at.typed > 0 else 0
        likely = _indices(begun & self._next_in_schema(at) or begun)
        return [self._node.declared[index].key[at.typed :] for index in islice(likely, 2)]

    def _offered(self, at: Progress) -> int:
        """The declared keys that may come next, and still leave a way to finish."""
        node, missing = self._node, self._missing(at)
        waiting = missing & self._ordered
        offered = self._unwritten(at) & (~waiting | _up_to_first(waiting))
        if node.all_in_order:
            offered &= self._next_in_schema(at)
            if not node.others and at.size < node.min:  # enough later keys must remain to reach `min`
                offered &= self._all >> (node.min - at.size - 1)
        return offered if self._has_room(at) else offered & missing

    def _offers_other(self, at: Progress) -> bool:
        is_early = self._node.all_in_order and self._missing(at)
        return bool(self._node.others) and not is_early and self._has_room(at)

    def _has_room(self, at: Progress) -> bool:
        """Whether `max` leaves room for an optional member."""
        return self._node.max is None or at.size + self._missing(at).bit_count() < self._node.max

    def _missing(self, at: Progress) -> int:
        return self._required & ~at.written

    def _unwritten(self, at: Progress) -> int:
        """The declared keys that may come at some later point."""
        if not self._node.all_in_order:
            return self._all & ~at.written
        return 0 if at.others else self._all & -(1 << at.written.bit_length())

    def _next_in_schema(self, at: Progress) -> int:
        """The keys after the furthest written one, up to and including the next required one."""
        later = self._all & -(1 << at.written.bit_length())
        return later & _up_to_first(later & self._required)

    def _begun(self, at: Progress) -> int:
        if not at.typed:
            return self._offered(at)
        character = self._node.declared[at.key].key[at.typed - 1]
        return self._offered(at) & self._branches(at.key, at.typed - 1)[character]

    def _fillers(self, at: Progress) -> Iterator[int]:
        """The optional members that pad the object to `min`, until an undeclared member is cheaper."""
        node, cost = self._node, self._cost
        for index in self._by_cost(self._unwritten(at) & ~self._required):
            if node.others and cost[node.declared[index].whole] > cost[node.others[0]]:
                return
            yield index

    def _by_cost(self, keys: int) -> Iterator[int]:
        return (index for index in self._cheapest_first if keys >> index & 1)

    @cached_property
    def _cheapest_first(self) -> list[int]:
        declared = self._node.declared
        return sorted(range(len(declared)), key=lambda index: self._cost[declared[index].whole])

    @cached_property
    def _alphabetical(self) -> list[tuple[str, int]]:
        return sorted((member.key, index) for index, member in enumerate(self._node.declared))

    def _find_branches(self, key: int, typed: int) -> dict[str, int]:
        """The keys that share the first `typed` characters of `key`, by their next character."""
        prefix = self._node.declared[key].key[:typed]
        branches: dict[str, int] = {}
        for place in range(bisect_left(self._alphabetical, (prefix, 0)), len(self._alphabetical)):
            text, index = self._alphabetical[place]
            if not text.startswith(prefix):
                break
            branches[text[typed]] = branches.get(text[typed], 0) | 1 << index
        return branches


def _lowest(keys: int) -> int:
    return (keys & -keys).bit_length() - 1


def _up_to_first(keys: int) -> int:
    """All keys up to and including the lowest of `keys`, or all keys if `keys` is empty."""
    return keys ^ (keys - 1)


def _indices(keys: int) -> Iterator[int]:
    return (index for index, bit in enumerate(reversed(f"{keys:b}")) if bit == "1")
