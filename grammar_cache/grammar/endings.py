"""The cheapest way to finish a text, from any position."""

import heapq
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from weakref import proxy

from grammar_cache.grammar.grammar import some_character
from grammar_cache.grammar.nodes import (
    Alt,
    Chars,
    Checked,
    Excerpts,
    Machine,
    Members,
    NodeId,
    Repeat,
    Seq,
    Text,
    Texts,
    Wrapper,
)
from grammar_cache.grammar.parser import ACCEPT, Parser
from grammar_cache.grammar.position import Frame, Position, Thread
from grammar_cache.grammar.routes import route_from
from grammar_cache.grammar.texts import shortest_rest

_Path = tuple[Thread, "_Path | None"]
"""A linked list: a thread, and then the threads inside it, which end first."""


class Endings:
    """Finds endings.

    A checked value gets a known valid text, so only one already begun can fail its check.
    """

    def __init__(self, parser: Parser, measure: Callable[[str], int]) -> None:
        """`measure` must be the token counter that the grammar's costs came from."""
        self._parser = parser
        self._grammar = parser.grammar
        self._measure = measure
        # Bound methods would make a reference cycle, which keeps a request's quotes until a full GC.
        weakly = proxy(self)
        self._rest_cost = lru_cache(maxsize=16_384)(partial(Endings._find_rest_cost, weakly))
        self._member_text = lru_cache(maxsize=16_384)(partial(Endings._find_rest_text, weakly, progress=0))
        self._rest_text = lru_cache(maxsize=256)(partial(Endings._find_rest_text, weakly))

    def cost(self, position: Position) -> int:
        return 0 if position.complete else self._cheapest(position)[0]

    def text(self, position: Position) -> str:
        if position.complete:
            return ""
        pieces = []
        node_id, progress, frame = self._cheapest(position)[1]
        while node_id != ACCEPT:
            pieces.append(self._rest_text(node_id, progress))
            node_id, progress, frame = self._cheapest_exit(frame)[1]
        return "".join(pieces)

    def shortest(self, node_id: NodeId) -> str:
        return self._rest_text(node_id, 0)

    def _cheapest(self, position: Position) -> tuple[int, Thread]:
        if (threads := position.threads).cheapest is None:
            totals = (
                (self._rest_cost(t[0], t[1]) + (t[2].cheapest_exit or self._cheapest_exit(t[2]))[0], t)
                for t in threads
            )
            threads.cheapest = min(totals, key=lambda total: total[0])
        return threads.cheapest

    def _cheapest_exit(self, start: Frame) -> tuple[int, Thread]:
        """The cost of all that must follow a frame's node, and the caller to continue in.

        This is Dijkstra's search, since left recursion makes cycles. The search stops at frames whose exit is
        cached, so it visits only new frames. A tie goes to the earlier caller, cached or not. Otherwise an
        ending would depend on the other answers that share these frames.
        """
        frontier: list[tuple[int, tuple[int, ...], bool, _Path | None]] = [(0, (), False, None)]
        seen = set()
        while not start.cheapest_exit:
            cost, rank, is_whole, path = heapq.heappop(frontier)
            frame = path[0][2] if path else start
            if is_whole:
                self._remember(start, path)
            elif frame not in seen:
                seen.add(frame)
                for index, caller in enumerate(self._parser.exits(frame)):
                    onward = self._known_cost(caller)
                    total = cost + self._rest_cost(caller[0], caller[1]) + (onward or 0)
                    heapq.heappush(frontier, (total, (*rank, index), onward is not None, (caller, path)))
        return start.cheapest_exit

    def _known_cost(self, caller: Thread) -> int | None:
        node_id, _, frame = caller
        return 0 if node_id == ACCEPT else frame.cheapest_exit[0] if frame.cheapest_exit else None

    def _remember(self, start: Frame, path: _Path | None) -> None:
        while path:
            caller, path = path
            frame = path[0][2] if path else start
            frame.cheapest_exit = (
                self._rest_cost(caller[0], caller[1]) + (self._known_cost(caller) or 0),
                caller,
            )

    def _find_rest_cost(self, node_id: NodeId, progress: int) -> int:
        costs = self._grammar.cost
        return sum(
            times * (self._measure(part) if isinstance(part, str) else costs[part])
            for part, times in self._rest(node_id, progress)
        )

    def _find_rest_text(self, node_id: NodeId, progress: int) -> str:
        pieces = []
        pending = list(self._rest(node_id, progress))[::-1]
        if isinstance(
            self._grammar.nodes[node_id], Members
        ):  # cached: most members are still owed after each key
            pending = [(p if isinstance(p, str) else self._member_text(p) * n, 1) for p, n in pending if n]
        while pending:
            part, times = pending.pop()
            if isinstance(part, str):
                pieces.append(part)
            elif times > 1:
                pieces.append(self._rest_text(part, 0) * times)
            elif times and self._grammar.cost[part]:
                pending += list(self._rest(part, 0))[::-1]
        return "".join(pieces)

    def _rest(self, node_id: NodeId, progress: int) -> Iterator[tuple[NodeId | str, int]]:
        """What is left to write of a node: texts and whole nodes, each with its repeat count."""
        match node := self._grammar.nodes.get(node_id):
            case Text(text):
                yield text[progress:], 1
            case Texts():
                yield shortest_rest(node, progress), 1
            case Excerpts(tree):
                yield tree.shortest_rest(progress), 1
            case Seq(items):
                yield from ((item, 1) for item in items[progress:])
            case Repeat(item, least):
                yield item, max(least - progress, 0)
            case Machine(edges):
                taken, state = divmod(progress, len(edges))
                routes = self._grammar.routes[node_id]
                while (route := route_from(node, routes, state, taken)) and route.first_edge:
                    (label, state), taken = route.first_edge, taken + 1
                    yield label, 1
            case Members():
                yield from self._parser.member_rules(node_id).rest(progress)
            case _ if progress:
                return
            case Chars(members):
                yield some_character(members), 1
            case Checked(witness=str(witness)):
                yield witness, 1
            case Alt([body, *_]) | Wrapper(body):
                yield body, 1
