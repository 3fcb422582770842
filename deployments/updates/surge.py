"""Decides which deployments have room to surge: to start a new replica before an old one stops.

Serve does not check this. Told to surge with no room, it keeps the old replica and waits for ever.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Footprint:
    version: str
    resources: Resources
    """What one replica reserves."""
    replicas: int
    """How many replicas run now or, for a deployment in the new config, how many must start."""


def reserved_by(actor_options: Mapping[str, Any], bundles: list[Resources] | None = None) -> Resources:
    """What one replica reserves.

    The ranks of a placement group are counted as if they had to share a node.
    """
    if bundles:
        return {kind: sum(bundle.get(kind, 0) for bundle in bundles) for kind in ("CPU", "GPU")}
    return {"CPU": actor_options.get("num_cpus", 0), "GPU": actor_options.get("num_gpus", 0)}


def able_to_surge(
    wanted: Mapping[str, Footprint], running: Mapping[str, Footprint], free_by_node: list[Resources]
) -> set[str]:
    """The names of the deployments that may surge.

    No two that will restart count on the same free resources.
    """
    nodes = [dict(free) for free in free_by_node]

    # Place the added replicas first, since they keep their resources for good.
    for name, new in wanted.items():
        for _ in range(new.replicas - (running[name].replicas if name in running else 0)):
            nodes = _after_placing(new.resources, 1, nodes) or nodes

    found = set()
    for name, new in wanted.items():
        old = running.get(name)
        if old and old.replicas and (old.version, old.resources) != (new.version, new.resources):
            # Each old replica that stops makes room for the next new one, unless the new ones are larger.
            grows = any(amount > old.resources.get(kind, 0) for kind, amount in new.resources.items())
            if rest := _after_placing(new.resources, old.replicas if grows else 1, nodes):
                nodes = rest
                found.add(name)
        # Unchanged, but a new `runtime_env` would still restart it.
        elif _after_placing(new.resources, 1, nodes):
            found.add(name)
    return found


def _after_placing(
    needs: Resources, replicas: int, nodes: list[dict[str, float]]
) -> list[dict[str, float]] | None:
    """What would be left free on each node, or None if the replicas do not all fit."""
    nodes = [dict(free) for free in nodes]
    for _ in range(replicas):
        # Ray counts in ten-thousandths, so three thirds fit in one.
        fitting = (free for free in nodes if all(free.get(kind, 0) > n - 1e-4 for kind, n in needs.items()))
        if (node := next(fitting, None)) is None:
            return None
        node.update({kind: node.get(kind, 0) - amount for kind, amount in needs.items()})
    return nodes
