"""The shortest route to acceptance from every state of a `Machine`."""

import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple

from grammar_cache.grammar.nodes import Machine, NodeId


class Route(NamedTuple):
    length: int
    """In edges, which is what a machine's bounds count."""
    cost: int
    """In tokens."""
    first_edge: tuple[NodeId, int] | None


Routes = list[list[Route | None]]
"""`routes[owed][state]` is the shortest route that takes at least `owed` edges, if there is one."""


def find_routes(machine: Machine, cost_of: Callable[[NodeId], int]) -> Routes:
    def best_by(edges: Iterable[tuple[NodeId, int]], onward: list[Route | None]) -> Route | None:
        ways = ((edge, rest) for edge in edges if (rest := onward[edge[1]]))
        return min((Route(rest.length + 1, rest.cost + cost_of(e[0]), e) for e, rest in ways), default=None)

    routes = [_shortest_routes(machine, cost_of)]
    for _ in range(machine.min):
        routes.append([best_by(outgoing, routes[-1]) for outgoing in machine.edges])
    return routes


def route_from(machine: Machine, routes: Routes, state: int, taken: int) -> Route | None:
    """The route from `state` after `taken` edges, or None if the machine's bounds leave none."""
    route = routes[max(machine.min - taken, 0)][state]
    return route if route and (machine.max is None or taken + route.length <= machine.max) else None


def _shortest_routes(machine: Machine, cost_of: Callable[[NodeId], int]) -> list[Route | None]:
    incoming: list[list[tuple[int, NodeId]]] = [[] for _ in machine.edges]
    for source, outgoing in enumerate(machine.edges):
        for label, target in outgoing:
            incoming[target].append((source, label))
    routes: list[Route | None] = [None] * len(machine.edges)
    frontier = [(Route(0, 0, None), state) for state in sorted(machine.accepting)]
    while frontier:
        route, state = heapq.heappop(frontier)
        if routes[state]:
            continue
        routes[state] = route
        for source, label in incoming[state]:
            if not routes[source]:
                longer = Route(route.length + 1, route.cost + cost_of(label), (label, state))
                heapq.heappush(frontier, (longer, source))
    return routes
