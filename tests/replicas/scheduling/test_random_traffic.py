"""Random traffic against a cache that holds, in place of tensors, the prefix that each was computed from."""

import random

import pytest

from replicas.scheduling.pages import PagePool
from replicas.scheduling.scheduler import Scheduler, StepLimits
from replicas.scheduling.sequence import Group, Sequence
from replicas.scheduling.snapshots import Snapshots
from replicas.scheduling.windows import WindowPages, step_headroom, window_quota

PAGES, PAGE, STEP, WINDOW, SHORT_ROPE = 14, 2, 7, 4, 9


class Memory:
    def __init__(self, kinds):
        self._kinds = kinds
        self._held = {}

    def run(self, spans):
        for span in spans:
            for place, position in self._places(span, span.start, span.start, span.known_stop):
                self._held[place] = self._prefix(span, position)
        for span in spans:
            for place, position in self._places(span, 0, span.start - WINDOW + 1, span.start):
                assert self._held[place] == self._prefix(span, position)

    def _places(self, span, first, first_in_window, snapshot):
        sequence = span.sequence
        for at in range(first, span.stop):
            yield ("page", sequence.pages[at // PAGE], at % PAGE), at + 1
            if "windows" in self._kinds and at >= first_in_window:
                yield ("window", sequence.window_pages[at // PAGE], at % PAGE), at + 1
        if "snapshots" in self._kinds and snapshot:
            yield ("snapshot", sequence.snapshots[snapshot]), snapshot

    def _prefix(self, span, length):
        tokens = [*span.sequence.tokens, *span.draft]
        return tokens[:length], "long_rope" in self._kinds and len(tokens) > SHORT_ROPE


@pytest.mark.parametrize("kinds", ["", "windows", "snapshots", "long_rope", "windows snapshots long_rope"])
@pytest.mark.parametrize("seed", range(12))
def test_it_finishes_and_reads_only_its_own_prefix(kinds, seed):
    rng = random.Random(seed)
    window_pages = window_quota(WINDOW, PAGE) + step_headroom(STEP, PAGE) + rng.choice([0, 3, 9])
    pool = PagePool(
        PAGES,
        PAGE,
        WindowPages(window_pages, PAGE, WINDOW, STEP) if "windows" in kinds else None,
        Snapshots(rng.choice([2, 5, 20]), PAGE) if "snapshots" in kinds else None,
        SHORT_ROPE if "long_rope" in kinds else None,
    )
    scheduler, memory = Scheduler(pool, StepLimits(5, STEP, STEP, free_rows=1)), Memory(kinds)
    groups = [Group(priority=rng.randint(-1, 1)) for _ in range(10)]
    prompts = [rng.choices([0, 1], [5, 1], k=rng.randint(1, 12)) for _ in range(25)]
    coming, unfinished = [Sequence(prompt, group=rng.choice(groups)) for prompt in prompts], []

    unjudged = []
    while unfinished or coming:
        while coming and (not unfinished or rng.random() < 0.3):
            unfinished.append(coming.pop())
            scheduler.add(unfinished[-1])
        for sequence in unfinished:
            sequence.spec_token_ids = tuple(rng.choices([0, 1], k=rng.randint(0, 4)))
        spans = scheduler.schedule()
        assert len(spans) <= 5 and (spans or unjudged)
        assert len({span.sequence.index for span in spans}) == len(spans)
        assert sum(map(len, spans)) <= STEP
        memory.run(spans)
        scheduler.commit(spans)
        unjudged += [span for span in spans if span.logits]
        for span in [span for span in unjudged if rng.random() < 0.8]:  # the others' workers are late
            unjudged.remove(span)
            known, new = (
                span.known_stop,
                [*span.draft[: rng.randint(0, 4)], *rng.choices([0, 1], k=rng.randint(1, 3))],
            )
            kept = max(1, known + len(new) - rng.randint(0, 6) * (rng.random() < 0.15))
            scheduler.advance(span.sequence, min(kept, known), new[: max(kept - known, 0)])
        for sequence in [s for s in unfinished if len(s.tokens) > 20 or rng.random() < 0.005]:
            scheduler.remove(sequence)
            unfinished.remove(sequence)
            unjudged = [span for span in unjudged if span.sequence is not sequence]

    assert pool.use == 0
