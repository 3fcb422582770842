"""Which deployments have room to start a new replica before an old one stops.

Serve does not ask. Told to surge with no room, it keeps the old replica and waits for ever.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Footprint:
    version: str
    resources: Resources
    """Of one replica."""
    replicas: int
    """How many run now or, of a deployment that is wanted, how many must."""


def reserved_by(actor_options: Mapping[str, Any], bundles: list[Resources] | None = None) -> Resources:
    """A group's ranks are counted as if they had to share a node."""
    if bundles:
        return {kind: sum(bundle.get(kind, 0) for bundle in bundles) for kind in ("CPU", "GPU")}
    return {"CPU": actor_options.get("num_cpus", 0), "GPU": actor_options.get("num_gpus", 0)}


def with_room(
    wanted: Mapping[str, Footprint], running: Mapping[str, Footprint], free_by_node: list[Resources]
) -> set[str]:
    """The names of those that may surge. No two that are about to restart count on the same room."""
    nodes = [dict(free) for free in free_by_node]

    # Replicas that are added keep what they take, so they come first.
    for name, new in wanted.items():
        for _ in range(new.replicas - (running[name].replicas if name in running else 0)):
            nodes = _after_placing(new.resources, 1, nodes) or nodes

    found = set()
    for name, new in wanted.items():
        old = running.get(name)
        if old and old.replicas and (old.version, old.resources) != (new.version, new.resources):
            # Each old replica that stops leaves room for the next new one, unless that is larger.
            grows = any(amount > old.resources.get(kind, 0) for kind, amount in new.resources.items())
            if rest := _after_placing(new.resources, old.replicas if grows else 1, nodes):
                nodes = rest
                found.add(name)
        elif _after_placing(new.resources, 1, nodes):  # a new `runtime_env` would restart it all the same
            found.add(name)
    return found


def _after_placing(
    needs: Resources, replicas: int, nodes: list[dict[str, float]]
) -> list[dict[str, float]] | None:
    """What would be free on each node, or None if they do not all fit."""
    nodes = [dict(free) for free in nodes]
    for _ in range(replicas):
        # Ray counts in ten-thousandths, so three thirds fit in one.
        fitting = (free for free in nodes if all(free.get(kind, 0) > n - 1e-4 for kind, n in needs.items()))
        if (node := next(fitting, None)) is None:
            return None
        node.update({kind: node.get(kind, 0) - amount for kind, amount in needs.items()})
    return nodes
