"""Exits the process when its raylet dies. Ray would leave it running, with nothing to serve."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

import ray
from click import ClickException

_POLL_S = 2


@contextmanager
def exiting_if_raylet_dies(terminal: TextIO | None = None) -> Iterator[None]:
    """Polls on a separate thread, since any call to Serve hangs once the raylet is gone."""
    is_over = threading.Event()
    thread = threading.Thread(target=_watch, args=(is_over, terminal), name="raylet-watch", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join(1)


def _watch(is_over: threading.Event, terminal: TextIO | None) -> None:
    while not is_over.wait(_POLL_S):
        if node := _own_node_if_dead():
            ClickException(f"This node's raylet has died: {node.get('DeathReasonMessage')}").show(terminal)
            os._exit(1)  # the processes that Ray started end with this one


def _own_node_if_dead() -> dict[str, object] | None:
    # Ray counts as initialised a little before it can answer. If its GCS is gone, it ends the process itself.
    with suppress(Exception):
        if ray.is_initialized():
            node_id = ray.get_runtime_context().get_node_id()
            return next(
                (node for node in ray.nodes() if node["NodeID"] == node_id and not node["Alive"]), None
            )
    return None
