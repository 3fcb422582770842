"""A finished grammar, and the facts about it that parsing and ending an answer need."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from grammar_cache.grammar.members import MemberRules, live_part
from grammar_cache.grammar.nodes import (
    Alt,
    Chars,
    Checked,
    Excerpts,
    Machine,
    Members,
    Node,
    NodeId,
    Repeat,
    Seq,
    Text,
    Texts,
    Wrapper,
    children,
)
from grammar_cache.grammar.routes import Routes, find_routes, route_from
from grammar_cache.grammar.texts import shortest_rest
from grammar_cache.regular.charset import CharSet

T = TypeVar("T")

# An ending fills a free string with the first of these. Spaces take few tokens, and look like no content.
_PREFERRED_CHARACTERS = " a0A1"


@dataclass(frozen=True, eq=False)
class Grammar:
    """Every node that the root reaches has a finite sentence, so no prefix is a dead end."""

    nodes: dict[NodeId, Node]
    """An `Alt` lists first the option that has its cheapest sentence."""
    root: NodeId
    cost: dict[NodeId, int]
    """The tokens that suffice for each node's cheapest sentence. 0 means that the node may be empty."""
    first: dict[NodeId, CharSet]
    """The characters that each node can start with."""
    routes: dict[NodeId, Routes]


def some_character(members: CharSet) -> str:
    preferred = next(filter(members.has, _PREFERRED_CHARACTERS), None)
    return preferred or chr((members & CharSet.between(0x20, 0x7E) or members).edges[0])


class CheapestSentences:
    """Finds the cheapest sentence of every node, by Dijkstra's method as Knuth extended it to grammars.

    A node that has no finite sentence is absent from `cost`.
    """

    def __init__(self, nodes: Sequence[Node], measure: Callable[[str], int]) -> None:
        self._measure = measure
        self.cost: dict[NodeId, int] = {}
        self.routes: dict[NodeId, Routes] = {}
        self.cheapest_option: dict[NodeId, NodeId] = {}
        parents: list[list[NodeId]] = [[] for _ in nodes]
        may_fill: dict[NodeId, list[NodeId]] = {}
        missing = []
        for parent, node in enumerate(nodes):
            needed = _needed(node)
            missing.append(1 if isinstance(node, Alt) else len(needed))
            for child in needed:
                parents[child].append(parent)
            for child in set(children(node)) - needed if isinstance(node, Members) else ():
                may_fill.setdefault(child, []).append(parent)

        frontier: list[tuple[int, NodeId]] = []
        too_few_members: set[NodeId] = set()

        def offer(node_id: NodeId) -> None:
            too_few_members.discard(node_id)
            if (cost := self._cost_of(node_id, nodes[node_id])) is not None:
                heapq.heappush(frontier, (cost, node_id))
            elif isinstance(nodes[node_id], Members):
                too_few_members.add(node_id)

        for node_id, count in enumerate(missing):
            if not count:
                offer(node_id)
        while frontier:
            cost, settled = heapq.heappop(frontier)
            self.cost[settled] = cost
            for parent in parents[settled]:
                missing[parent] -= 1
                if not missing[parent]:
                    self.cheapest_option[parent] = settled
                    offer(parent)
            for parent in may_fill.get(settled, ()):
                if parent in too_few_members:
                    offer(parent)

    def _cost_of(self, node_id: NodeId, node: Node) -> int | None:
        match node:
            case Chars(members):
                return self._measure(some_character(members))
            case Text(text) | Checked(witness=str(text)):
                return self._measure(text)
            case Texts():
                return self._measure(shortest_rest(node, 0))
            case Excerpts(tree):
                return self._measure(tree.shortest_rest(0))
            case Seq(items):
                return sum(self.cost[item] for item in items)
            case Alt():
                return self.cost[self.cheapest_option[node_id]]
            case Repeat(item, least):
                return least and least * self.cost[item]
            case Wrapper(body):
                return self.cost[body]
            case Machine():
                self.routes[node_id] = find_routes(node, self.cost.__getitem__)
                route = route_from(node, self.routes[node_id], 0, 0)
                return route.cost if route else None
            case Members():
                if live := live_part(node, self.cost):
                    rest = MemberRules(live, self.cost).rest(0)
                    return sum(times * self.cost[part] for part, times in rest if isinstance(part, int))
                return None


def _needed(node: Node) -> set[NodeId]:
    """The children without which a node has no sentence. An `Alt` needs any one of them."""
    match node:
        case Repeat(min=0):
            return set()
        case Wrapper(body):
            return {body}
        case Members(declared, comma=comma):
            return {comma, *(member.whole for member in declared if member.required)}
    return set(children(node))


def finish(nodes: Sequence[Node], root: NodeId, cheapest: CheapestSentences) -> Grammar:
    """Keeps the nodes that `root` reaches, without the branches that have no finite sentence."""
    kept: dict[NodeId, Node] = {}
    pending = [root]
    while pending:
        node_id = pending.pop()
        if node_id not in kept:
            kept[node_id] = _pruned(node_id, nodes[node_id], cheapest)
            pending += children(kept[node_id])
    kept = dict(sorted(kept.items()))
    cost = {node_id: cheapest.cost[node_id] for node_id in kept}
    routes = {node_id: routes for node_id, routes in cheapest.routes.items() if node_id in kept}
    return Grammar(kept, root, cost, _first_characters(kept, cost, routes), routes)


def _pruned(node_id: NodeId, node: Node, cheapest: CheapestSentences) -> Node:
    match node:
        case Alt(options):
            live = (cheapest.cheapest_option[node_id], *filter(cheapest.cost.__contains__, options))
            return Alt(tuple(dict.fromkeys(live)))
        case Repeat(item) if item not in cheapest.cost:
            return Seq(())
        case Repeat(item) if not cheapest.cost[item]:
            return replace(node, min=0)
        case Members():
            return live_part(node, cheapest.cost) or node
    return node


def leading(node: Node, cost: dict[NodeId, int], routes: Routes) -> Iterator[NodeId]:
    """The children that can spell a node's first character."""
    match node:
        case Seq(items):
            for item in items:
                yield item
                if cost[item]:
                    break
        case Machine(edges):
            yield from (label for label, target in edges[0] if route_from(node, routes, target, 1))
        case Wrapper(body):
            yield body
        case Members(others=others):
            yield from others[:1]  # declared keys are read by character, not as child nodes
        case _:
            yield from children(node)


def _first_characters(
    nodes: dict[NodeId, Node], cost: dict[NodeId, int], routes: dict[NodeId, Routes]
) -> dict[NodeId, CharSet]:
    initial = {}
    for node_id, node in nodes.items():
        if isinstance(node, Chars | Text):
            initial[node_id] = node.members if isinstance(node, Chars) else CharSet.of(node.text[0])
        elif isinstance(node, Members):
            initial[node_id] = CharSet.of({member.key[0] for member in node.declared})
        elif isinstance(node, Texts):
            initial[node_id] = CharSet.of({text[0] for text in node.texts})
        elif isinstance(node, Excerpts):
            initial[node_id] = CharSet.of(character for character, _ in node.tree.steps(0))
    sources = {node_id: list(leading(node, cost, routes.get(node_id, []))) for node_id, node in nodes.items()}
    return spread(initial, sources)


def spread(initial: dict[NodeId, CharSet], sources: dict[NodeId, list[NodeId]]) -> dict[NodeId, CharSet]:
    """Gives each node its `initial` characters and, transitively, those of all its `sources`."""
    sets = {node_id: initial.get(node_id, CharSet()) for node_id in sources}

    def grow(node_id: NodeId) -> bool:
        before = sets[node_id]
        sets[node_id] = CharSet.union([before, *(sets[source] for source in sources[node_id])])
        return sets[node_id] != before

    fixed_point(sources, grow)
    return sets


def fixed_point(sources: Mapping[T, Sequence[T]], update: Callable[[T], bool]) -> None:
    """Updates each key, and again whenever one of its sources changes. `update` returns True on a change."""
    readers: dict[T, list[T]] = {key: [] for key in sources}
    for reader, read in sources.items():
        for source in read:
            readers[source].append(reader)
    stale = dict.fromkeys(sources)
    while stale:
        for key in list(stale):
            del stale[key]
            if update(key):
                stale.update(dict.fromkeys(readers[key]))
