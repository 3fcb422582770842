import random

import pytest

from replicas.scheduling.pages import PagePool
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Sequence


def scheduler_with(*prompts, pages=32, batch_size=8, step_tokens=64):
    scheduler = Scheduler(PagePool(pages, page_size=2), batch_size, step_tokens)
    sequences = [Sequence(list(prompt)) for prompt in prompts]
    for sequence in sequences:
        scheduler.add(sequence)
    return scheduler, *sequences


def step(scheduler):
    spans = scheduler.schedule()
    scheduler.commit(spans)
    for span in spans:
        if span.logits:
            span.sequence.tokens.append(0)
    return [(span.sequence, span.start, span.stop) for span in spans]


def test_a_long_prompt_is_chunked_while_others_decode():
    scheduler, short, long = scheduler_with([1], range(10, 18), step_tokens=4)
    assert step(scheduler) == [(short, 0, 1), (long, 0, 3)]
    assert step(scheduler) == [(short, 1, 2), (long, 3, 6)]
    assert step(scheduler) == [(short, 2, 3), (long, 6, 8)]
    assert step(scheduler) == [(short, 3, 4), (long, 8, 9)]


def test_a_freed_slot_goes_to_the_first_that_still_waits():
    scheduler, first, second, third, _ = scheduler_with([1], [2], [3], [4], batch_size=1)
    assert step(scheduler) == [(first, 0, 1)]
    scheduler.remove(second)
    scheduler.remove(first)
    assert step(scheduler) == [(third, 0, 1)]


def test_the_youngest_is_preempted_and_resumes_ahead_of_newcomers():
    scheduler, old, young, _ = scheduler_with([1, 2], [3, 4, 5, 6], [7], pages=3)
    assert step(scheduler) == [(old, 0, 2), (young, 0, 4)]
    assert step(scheduler) == [(old, 2, 3)]
    scheduler.remove(old)
    assert step(scheduler) == [(young, 2, 5)]
    assert young.reused == 0, "finding its own pages again is not a cached prompt"


def test_drafted_tokens_that_came_true_are_not_fed_again_and_join_the_prefix_cache():
    scheduler, first = scheduler_with([1])
    scheduler.commit([scheduler.with_draft(*scheduler.schedule(), [2, 3, 4, 0])])
    for token_id in (2, 3, 4):
        first.tokens.append(token_id)
        scheduler.commit_drafted(first)
    first.tokens.append(5)
    scheduler.add(second := Sequence([1, 2, 3, 4, 6]))
    assert step(scheduler) == [(first, 4, 5), (second, 4, 5)]


def test_a_rewind_writes_over_no_page_that_is_shared():
    scheduler, first, second = scheduler_with([1, 2, 3, 4, 5], [1, 2, 3, 4, 6])
    for _ in range(2):
        step(scheduler)
    assert first.pages[:2] == second.pages[:2]
    scheduler.rewind(first, 3)
    first.tokens.append(9)
    assert step(scheduler)[0] == (first, 2, 4)
    assert first.tokens[:4] == [1, 2, 3, 9]
    assert first.pages[1] not in second.pages


@pytest.mark.parametrize("seed", range(30))
def test_random_traffic_finishes_and_reads_only_its_own_prefix(seed):
    rng = random.Random(seed)
    pool = PagePool(page_count=12, page_size=2)
    scheduler = Scheduler(pool, max_batch_size=5, max_step_tokens=7)
    unfinished = [Sequence(rng.choices([0, 1], [5, 1], k=rng.randint(1, 12))) for _ in range(25)]
    for sequence in unfinished:
        scheduler.add(sequence)
    slots = {}  # stands for the KV cache: the prefix that each slot was computed from

    while unfinished:
        spans = scheduler.schedule()
        assert 1 <= len(spans) <= 5
        assert sum(map(len, spans)) <= 7
        for span in spans:
            for i in range(span.start, span.stop):
                slots[span.sequence.pages[i // 2], i % 2] = span.sequence.tokens[: i + 1]
        for span in spans:
            for i in range(span.stop):
                assert slots[span.sequence.pages[i // 2], i % 2] == span.sequence.tokens[: i + 1]
        scheduler.commit(spans)
        for span in spans:
            if span.logits:
                span.sequence.tokens += rng.choices([0, 1], k=rng.randint(1, 3))
        for sequence in [s for s in unfinished if len(s.tokens) > 20 or rng.random() < 0.005]:
            scheduler.remove(sequence)
            unfinished.remove(sequence)

    assert pool.available == 12
