import asyncio
import os
import signal
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from grammar_cache.constraint import Regex, Schema
from grammar_cache.errors import CompilerBugError, ConstraintError, PoolBusyError
from grammar_cache.pool.compiler_pool import MAX_WAITING_QUICK, SLICE_S, CompilerPool
from grammar_cache.pool.settings import PoolSettings
from tests.grammar_cache import mishaps


@pytest.fixture
async def pool(byte_vocabulary):
    """With one worker, so that whatever comes after a mishap needs its replacement."""
    pool = CompilerPool(
        {"m": byte_vocabulary}, PoolSettings(workers=1, timeout_s=2, memory_bytes=256 * 1024**2)
    )
    await pool.start()
    yield pool
    pool.close()


async def has_ended(process_id):
    async with asyncio.timeout(30):
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.02)
    return True


@pytest.mark.parametrize(
    ("work", "code"),
    [
        (mishaps.spin_in_native_code, "compile_timeout"),
        (mishaps.segfault, "compile_crashed"),
        (mishaps.hoard, "compile_crashed"),
    ],
)
async def test_a_mishap_costs_one_request_and_one_child(pool, work, code):
    child = await pool.run(mishaps.process_id, "m")
    failure, verdicts = await asyncio.gather(
        pool.run(work, "m"), pool.judge("m", Regex("a+"), ["aa", "b"]), return_exceptions=True
    )
    assert failure.code == code
    assert verdicts == [True, False]
    assert await has_ended(child)


async def test_time_without_a_core_does_not_count_toward_the_timeout(pool):
    assert await pool.run(mishaps.dawdle, "m", 2.2) == "done"


async def test_work_that_is_starved_is_no_fault_of_its_constraint(pool, monkeypatch):
    monkeypatch.setattr("grammar_cache.pool.worker_pool.STALL_S", 0.2)
    child = await pool.run(mishaps.process_id, "m")
    os.kill(child, signal.SIGSTOP)
    with pytest.raises(PoolBusyError):
        await pool.compile("m", Regex("a"))
    monkeypatch.undo()
    assert await has_ended(child)
    assert await pool.compile("m", Regex("a"))


async def test_a_bug_of_the_compilers_is_counted_and_not_held_against_the_constraint(pool, monkeypatch):
    monkeypatch.setattr("grammar_cache.pool.compiler_pool.compile_constraint", mishaps.divide_by_zero)
    with pytest.raises(CompilerBugError, match="ZeroDivisionError"):
        await pool.compile("m", Regex("a"))
    monkeypatch.undo()
    assert await pool.compile("m", Regex("a"))
    assert pool.bugs == 1


async def test_a_deadline_cannot_be_swallowed(pool):
    assert await pool.run(mishaps.crawl_in_a_callback, "m", 1.2 * SLICE_S) is True


async def test_a_caller_who_leaves_lets_short_work_finish(pool):
    child = await pool.run(mishaps.process_id, "m")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pool.run(mishaps.dawdle, "m", 0.5), 0.1)
    assert await pool.run(mishaps.process_id, "m") == child


async def test_a_caller_who_leaves_ends_slow_work(pool, tmp_path):
    work = asyncio.create_task(pool.run(mishaps.hang_once_slow, "m", told := tmp_path / "pid"))
    while not (told.exists() and told.read_text()):
        await asyncio.sleep(0.02)
    work.cancel()
    assert await has_ended(int(told.read_text()))


async def test_a_model_can_be_added_to_a_running_pool(pool, byte_vocabulary):
    pool.vocabularies["new"] = replace(byte_vocabulary, eos_ids=(257,))
    assert await pool.judge("new", Regex("a+"), ["aa", "b"]) == [True, False]


async def test_a_child_that_died_idle_costs_nobody(pool):
    child = await pool.run(mishaps.process_id, "m")
    os.kill(child, signal.SIGKILL)
    assert await has_ended(child)
    await asyncio.sleep(0.1)
    assert await pool.run(mishaps.process_id, "m") != child


async def test_work_whose_child_is_killed_from_outside_is_tried_again(pool, tmp_path):
    assert await pool.run(mishaps.die_once, "m", tmp_path / "died") == "done"


async def test_slow_work_moves_aside(pool):
    slow = [asyncio.create_task(pool.run(mishaps.crawl, "m", 600)) for _ in range(4)]
    await asyncio.sleep(0)
    assert await pool.run(mishaps.crawl, "m", 0) == os.nice(0)
    assert not any(task.done() for task in slow)
    for task in slow:
        task.cancel()


async def test_work_that_outlasts_its_slice_is_finished_at_a_lower_priority(byte_vocabulary):
    pool = CompilerPool({"m": byte_vocabulary}, PoolSettings(workers=1, timeout_s=120))
    await pool.start()
    assert await pool.run(mishaps.crawl, "m", 1.2 * SLICE_S) > await pool.run(mishaps.crawl, "m", 0)
    pool.close()


async def test_the_queue_is_bounded(pool):
    tasks = [asyncio.create_task(pool.run(mishaps.process_id, "m")) for _ in range(600)]
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert sum(isinstance(result, PoolBusyError) for result in results) == 600 - 1 - MAX_WAITING_QUICK


async def test_a_constraint_that_cost_a_child_is_not_tried_again_at_once(pool, monkeypatch):
    monkeypatch.setattr("grammar_cache.pool.compiler_pool.compile_constraint", mishaps.segfault)
    with pytest.raises(ConstraintError, match="crashed"):
        await pool.compile("m", Regex("a"))
    monkeypatch.undo()
    with pytest.raises(ConstraintError, match="crashed"):
        await pool.compile("m", Regex("a"))
    assert await pool.compile("m", Regex("b"))


async def test_a_refusal_keeps_the_child_and_equal_requests_share_a_compile(pool):
    child = await pool.run(mishaps.process_id, "m")
    with pytest.raises(ConstraintError, match="/properties/a/minLength"):
        await pool.compile("m", Schema('{"properties": {"a": {"minLength": -1}}}'))
    first, second = await asyncio.gather(*(pool.compile("m", Regex("[0-9]+")) for _ in range(2)))
    assert first is second is await pool.compile("m", Regex("[0-9]+"))
    assert await pool.run(mishaps.process_id, "m") == child
    pool.close()
    assert await has_ended(child)
