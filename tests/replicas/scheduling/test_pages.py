from replicas.scheduling.pages import PagePool
from replicas.scheduling.sequence import Sequence


def filled(pool, tokens):
    sequence = Sequence(list(tokens))
    assert pool.admit(sequence)
    sequence.num_computed_tokens = len(sequence.tokens)
    pool.publish(sequence)
    return sequence


def reused(pool, tokens):
    sequence = Sequence(list(tokens))
    assert pool.admit(sequence)
    cached = sequence.num_computed_tokens
    pool.release(sequence)
    return cached


def test_full_pages_are_shared_until_the_last_holder_leaves():
    pool = PagePool(page_count=4, page_size=2)
    first, second = filled(pool, [1, 2, 3, 4, 5]), filled(pool, [1, 2, 3, 4, 6])
    assert first.pages[:2] == second.pages[:2]
    assert first.pages[2] != second.pages[2]
    pool.release(first)
    assert pool.available == 1
    pool.release(second)
    assert pool.available == 4


def test_the_last_token_is_always_left_to_feed():
    pool = PagePool(page_count=8, page_size=2)
    filled(pool, [1, 2, 3, 4])
    assert reused(pool, [1, 2, 3, 4]) == 2
    assert reused(pool, [1, 2, 3, 4, 5]) == 4


def test_a_page_matches_only_after_the_same_prefix():
    pool = PagePool(page_count=8, page_size=2)
    filled(pool, [1, 2, 3, 4])
    filled(pool, [9, 9])
    assert reused(pool, [9, 9, 3, 4, 5]) == 2


def test_pages_are_not_shared_before_they_are_written():
    pool = PagePool(page_count=8, page_size=2)
    assert pool.admit(Sequence([1, 2, 3]))
    assert reused(pool, [1, 2, 3]) == 0


def test_eviction_takes_the_tail_of_the_oldest_prefix():
    pool = PagePool(page_count=5, page_size=2)
    pool.release(filled(pool, [1, 2, 3, 4]))
    pool.release(filled(pool, [5, 6, 7, 8]))
    pool.release(filled(pool, [0, 0, 0]))
    assert reused(pool, [5, 6, 7, 8, 0]) == 4
    assert reused(pool, [1, 2, 3]) == 2


def test_a_refused_admission_changes_nothing():
    pool = PagePool(page_count=3, page_size=2)
    pool.release(filled(pool, [1, 2, 3, 4]))
    too_long = Sequence([1, 2, 3, 4, 5, 6, 7])
    assert not pool.admit(too_long)
    assert (too_long.pages, too_long.num_computed_tokens, pool.available) == ([], 0, 3)
    assert reused(pool, [1, 2, 3, 4, 5]) == 4
