"""Finds where a list of tool calls runs away. A repeated call is the model's to make, up to a point."""

import json

from grammar_cache.guiding.called_for import CalledFor
from grammar_cache.guiding.loops import MAX_PERIOD_ITEMS
from grammar_cache.guiding.repeats import Repeats, Run

RUNAWAY_ROUNDS = 5
"""A loop is a runaway once it has repeated this many more times than the prompt calls for."""


class CallLoops:
    """Detects a runaway loop of tool calls. The model may repeat a call, but only up to a point."""

    def __init__(self, called_for: CalledFor) -> None:
        self._called_for = called_for
        self._repeats = Repeats(MAX_PERIOD_ITEMS)
        self._arguments: list[str] = []

    def __len__(self) -> int:
        return len(self._arguments)

    def add(self, name: str, arguments: str) -> None:
        self._arguments.append(json.dumps(json.loads(arguments), ensure_ascii=False, sort_keys=True))
        self._repeats.add(f"{name} {self._arguments[-1]}", 0)

    @property
    def settled(self) -> int:
        """How many calls precede any exact repeats.

        Repeats are held back, since a client must not run a loop.
        """
        exact = (run.first for run in self._runs() if not self._repeats.counters(run))
        return min(exact, default=len(self))

    def has_run_away(self, tokens_per_call: float) -> bool:
        for run in self._runs():
            rounds = 1 + (len(self) - run.first) // run.period
            if rounds > RUNAWAY_ROUNDS and not self._called_for.holds("".join(self._arguments[run.first :])):
                counters = self._repeats.counters(run)
                if rounds >= RUNAWAY_ROUNDS + self._called_for.rounds(tokens_per_call * run.period, counters):
                    return True
        return False

    def _runs(self) -> list[Run]:
        return [run for run in self._repeats.runs("") if run.first < len(self)]
