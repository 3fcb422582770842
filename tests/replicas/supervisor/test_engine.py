import asyncio
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from grammar_cache.forking.children import start_fork_server
from replicas.errors import EngineStartError, EngineStoppedError, EngineUnavailableError
from replicas.events import Finish
from replicas.request import Delivered
from replicas.supervisor.engine import Engine
from replicas.supervisor.worker_process import warm_up_workers
from tests.replicas.supervisor.conftest import ENDLESS, SLOTS, collect, letters, text_of

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def stats_of(engine):
    """Those of this moment. A health check asks for them, and does not wait."""
    before = engine.status
    while engine.status is before:
        engine.check_health()
        await asyncio.sleep(0.01)
    return engine.stats()


async def is_emptied(engine):
    async with asyncio.timeout(30):
        while (stats := await stats_of(engine))["running_sequences"] or stats["waiting_sequences"]:
            pass
    return stats["kv_cache_use"] == 0


async def test_the_replicas_own_process_loads_no_torch(pytestconfig):
    program = "import sys; sys.modules.update(torch=None); import deployments.model.deployment"
    assert subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath).returncode == 0


async def test_a_failure_to_load_reaches_the_caller(settings):
    with pytest.raises(EngineStartError, match="KV cache"):
        await Engine.start(replace(settings, kv_cache_bytes=1))


async def test_a_vocabulary_that_cannot_be_loaded_says_why_and_spares_the_fork_server(settings, tmp_path):
    server = start_fork_server()
    with pytest.raises(ChildProcessError, match="Traceback"):
        warm_up_workers(replace(settings, model_id=str(tmp_path)))
    assert start_fork_server() is server


async def test_the_stream_ends_once_every_choice_has_finished(engine):
    events = await collect(engine.generate(letters(5, n=2 * SLOTS), None))
    assert [text_of(events, choice) for choice in range(2 * SLOTS)] == ["aaaaa"] * 2 * SLOTS
    assert sorted(event.choice for event in events if isinstance(event, Finish)) == [*range(2 * SLOTS)]
    assert engine.stats()["generated_tokens"] >= 10 * SLOTS


async def test_a_slow_reader_gets_what_it_missed_in_one_piece(engine):
    slow = engine.generate(letters(3000), None, is_streamed=True)
    first = await anext(slow)
    assert await is_emptied(engine)
    await collect(engine.generate(letters(1), None))  # its news follow the slow request's
    [rest] = [events async for events in slow]
    assert text_of(first) + text_of(rest) == "a" * 3000 and len(rest) == 2


async def test_closing_a_stream_frees_its_running_and_waiting_choices(engine):
    stream = engine.generate(letters(ENDLESS, n=2 * SLOTS), None)
    await anext(stream)
    assert (await stats_of(engine))["running_sequences"]
    await stream.aclose()
    assert await is_emptied(engine)


async def test_cancelling_a_reader_frees_its_slot(engine):
    stream = engine.generate(letters(ENDLESS), None)
    await anext(stream)
    reader = asyncio.create_task(collect(stream))
    await asyncio.sleep(0)
    reader.cancel()
    assert await is_emptied(engine)


async def test_a_failed_request_leaves_the_engine_healthy(engine):
    with pytest.raises(ValueError, match="max_tokens"):
        await collect(engine.generate(letters(2 * ENDLESS), None))
    engine.check_health()
    assert text_of(await collect(engine.generate(letters(2), None))) == "aa"


async def test_only_the_unfinished_choices_of_a_request_are_resumed(engine):
    delivered = (Delivered(is_finished=True), Delivered(answer=[ord("b")] * 3))
    events = await collect(engine.generate(letters(5, n=2, delivered=delivered), None))
    assert (text_of(events, 0), text_of(events, 1), events[-1].completion_tokens) == ("", "aa", 5)


async def test_a_stuck_step_fails_the_health_check_lets_its_requests_go_and_ends_the_processes(engine):
    """It ends the module's engine, so it is the last to use it."""
    processes = [
        psutil.Process(engine.process.pid),
        *(psutil.Process(each.child.pid) for each in engine.workers.processes),
    ]
    await stats_of(engine)
    engine.process.send_signal(signal.SIGSTOP)
    reader = asyncio.create_task(collect(engine.generate(letters(1), None)))
    await asyncio.sleep(0.05)
    engine.check_health()
    engine.check_health()
    engine._step_timeout_s = 0
    with pytest.raises(EngineStoppedError, match="on one step"):
        engine.check_health()
    with pytest.raises(EngineStoppedError):
        await reader
    with pytest.raises(EngineUnavailableError, match="on one step"):
        await collect(engine.generate(letters(1), None))
    assert not psutil.wait_procs(processes, timeout=30)[1]


def runner_that_breaks(settings, ranks):
    from replicas.model.runner import ModelRunner

    del (runner := ModelRunner(settings))._forward
    return runner


async def test_a_broken_forward_pass_fails_the_request_and_the_health_check(settings, monkeypatch):
    monkeypatch.setattr(Engine, "new_runner", f"{__name__}:runner_that_breaks")
    with closing(await Engine.start(settings)) as engine:
        with pytest.raises(EngineStoppedError, match="_forward"):
            await collect(engine.generate(letters(1), None))
        with pytest.raises(EngineStoppedError, match="died"):
            engine.check_health()
