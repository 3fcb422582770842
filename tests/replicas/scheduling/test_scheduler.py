import numpy as np
import pytest

from replicas.scheduling.images import EncodedImage, PlacedImage
from replicas.scheduling.pages import PagePool
from replicas.scheduling.scheduler import Scheduler, StepLimits
from replicas.scheduling.sequence import Group, Sequence
from replicas.scheduling.slots import MAX_OVERTAKEN


def scheduler_with(*prompts, pages=32, batch_size=8, step_tokens=64):
    scheduler = Scheduler(
        PagePool(pages, page_size=2), StepLimits(batch_size, step_tokens, step_tokens, batch_size)
    )
    sequences = [Sequence(list(prompt)) for prompt in prompts]
    for sequence in sequences:
        scheduler.add(sequence)
    return scheduler, *sequences


def step(scheduler):
    spans = scheduler.schedule()
    scheduler.commit(spans)
    for span in spans:
        if span.logits:
            scheduler.advance(span.sequence, span.stop, [0])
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
    scheduler, old, young, _ = scheduler_with([1, 2], [3, 4, 5, 6], [7, 8, 9], pages=3)
    assert step(scheduler) == [(old, 0, 2), (young, 0, 4)]
    assert step(scheduler) == [(old, 2, 3)]
    scheduler.remove(old)
    assert step(scheduler) == [(young, 2, 5)]
    assert young.num_cached_tokens == 0, "finding its own pages again is not a cached prompt"


def fed(scheduler):
    return [sequence for sequence, _, _ in step(scheduler)]


def add(scheduler, count=1, priority=0, tokens=(1,)):
    group = Group(priority)
    sequences = [Sequence(list(tokens), group=group) for _ in range(count)]
    for sequence in sequences:
        scheduler.add(sequence)
    return sequences


def test_prompts_take_turns_and_a_short_one_waits_for_none():
    scheduler, first, second = scheduler_with(range(100), range(1, 101), pages=200, step_tokens=20)
    assert [fed(scheduler) for _ in range(3)] == [[first], [second], [first]]
    [short] = add(scheduler, tokens=[7, 7])
    assert step(scheduler) == [(short, 0, 2), (second, 20, 38)]


@pytest.mark.parametrize("priority", [-1, 0])
def test_a_request_with_every_slot_gives_one_to_each_newcomer(priority):
    [scheduler] = scheduler_with(batch_size=4)
    choices = add(scheduler, 6, priority)
    assert fed(scheduler) == choices[:4]
    newcomers = add(scheduler) + add(scheduler)
    assert fed(scheduler) == choices[:2] + newcomers


def test_a_request_with_every_page_gives_some_to_a_newcomer():
    [scheduler] = scheduler_with(pages=4)
    choices = add(scheduler, 4)
    step(scheduler)
    newcomer = add(scheduler, tokens=[5, 6, 7])
    assert fed(scheduler) == choices[:2] + newcomer


def test_equals_end_up_with_equal_shares():
    [scheduler] = scheduler_with(batch_size=4)
    first = add(scheduler, 4)
    step(scheduler)
    second = add(scheduler, 4)
    assert fed(scheduler) == fed(scheduler) == first[:2] + second[:2]


def test_beside_others_a_requests_choices_take_turns():
    scheduler = Scheduler(PagePool(64, page_size=2), StepLimits(8, 64, 64, free_rows=2))
    choices = add(scheduler, 4)
    assert fed(scheduler) == choices
    other = add(scheduler)
    assert [set(fed(scheduler)) for _ in range(2)] == [{*choices[:2], *other}, {*choices[2:], *other}]


def test_a_lower_priority_number_goes_first_and_preempts():
    [scheduler] = scheduler_with(batch_size=1)
    usual, late = add(scheduler), add(scheduler, priority=5)
    assert fed(scheduler) == usual
    urgent = add(scheduler, priority=-1)
    for expected in (urgent, usual, late):
        assert fed(scheduler) == expected
        scheduler.remove(*expected)


@pytest.mark.parametrize(
    ("priority", "tokens", "batch_size"), [(9, [1], 1), (0, range(7), 8)], ids=["by priority", "by size"]
)
def test_a_stream_of_others_starves_nobody(priority, tokens, batch_size):
    [scheduler] = scheduler_with(pages=4, batch_size=batch_size)
    older = add(scheduler)
    step(scheduler)
    [patient] = add(scheduler, priority=priority, tokens=tokens)
    was_fed = []
    for _ in range(MAX_OVERTAKEN + 1):
        newer = add(scheduler)
        was_fed.append(patient in fed(scheduler))
        scheduler.remove(*older)
        older = newer
    assert was_fed.index(True) >= MAX_OVERTAKEN - 1


def test_drafted_tokens_that_came_true_are_not_fed_again_and_join_the_prefix_cache():
    scheduler, first = scheduler_with([1])
    first.spec_token_ids = (2, 3, 4, 0)
    scheduler.commit(scheduler.schedule())
    scheduler.advance(first, 1, [2, 3, 4, 5])
    first.spec_token_ids = ()
    scheduler.add(second := Sequence([1, 2, 3, 4, 6]))
    assert step(scheduler) == [(first, 4, 5), (second, 4, 5)]


def test_a_sampled_sequence_is_not_fed_until_its_worker_has_answered():
    scheduler, first, second = scheduler_with([1], [2])
    scheduler.commit(scheduler.schedule())
    scheduler.advance(second, 1, [0])
    assert fed(scheduler) == fed(scheduler) == [second]
    scheduler.advance(first, 1, [0])
    assert fed(scheduler) == [first, second]


def test_a_token_that_was_fed_ahead_joins_the_prefix_cache_only_once_it_is_judged():
    scheduler, first = scheduler_with([1])
    scheduler.commit(scheduler.schedule())
    [span] = scheduler.schedule(ahead={first: 3})
    scheduler.commit([span])
    assert (span.start, span.token_ids, first.page_keys) == (1, (~3,), [])
    scheduler.confirm(first, 2)
    assert (first.tokens, len(first.page_keys), first.is_ready) == ([1, 2], 1, False)


def test_a_rewind_writes_over_no_page_that_is_shared():
    scheduler, first, second = scheduler_with([1, 2, 3, 4, 5], [1, 2, 3, 4, 6])
    for _ in range(2):
        step(scheduler)
    assert first.pages[:2] == second.pages[:2]
    scheduler.advance(first, 3, [9])
    assert step(scheduler)[0] == (first, 2, 4)
    assert first.tokens[:4] == [1, 2, 3, 9]
    assert first.pages[1] not in second.pages


def test_an_image_that_needs_a_whole_step_is_not_kept_out_by_decodes():
    scheduler, short, looking = scheduler_with([1], range(10, 40), step_tokens=20)
    looking.images = (PlacedImage(EncodedImage(b"", np.empty(0), is_seen_whole=True), np.arange(20)),)
    assert step(scheduler) == [(short, 0, 1)]
    assert step(scheduler) == [(looking, 0, 20)]
    assert step(scheduler) == [(short, 1, 2), (looking, 20, 30)]
