import asyncio
import gc
from contextlib import suppress
from itertools import repeat
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, RequestCancelledError

from deployments.config import RecoveryConfig
from deployments.retry import RetryPolicy
from grammar_cache.request_errors import GramserveError
from replicas.errors import EngineStoppedError, EngineUnavailableError
from tests.deployments.handles import Stream


@pytest.fixture
def policy(monkeypatch):
    monkeypatch.setattr("deployments.retry._PAUSE_S", 0.01)
    return RetryPolicy("model", RecoveryConfig(max_resumes=2, wait_s=0.05), on_resume=Mock())


def answering(results):
    """Each attempt has the next of `results`."""
    return (asyncio.ensure_future(anext(Stream(result))) for result in results).__next__


async def test_a_call_may_lose_only_a_few_replicas(policy):
    assert await policy.call(answering([RayActorError(), EngineStoppedError(), "answer"])) == "answer"
    assert policy.on_resume.call_count == 2
    with pytest.raises(GramserveError) as caught:
        await policy.call(answering([*[RayActorError()] * 3, "answer"]))
    assert (caught.value.status, caught.value.code) == (503, "too_many_resumes")


async def test_a_full_queue_turns_away_a_new_call_but_not_a_resumed_one(policy):
    with pytest.raises(BackPressureError):
        await policy.call(answering([BackPressureError(1, 1), "answer"]))
    assert await policy.call(answering([RayActorError(), BackPressureError(1, 1), "answer"])) == "answer"


async def test_an_engine_that_was_dead_already_costs_time_but_no_resume(policy):
    with pytest.raises(GramserveError, match=r"within 0\.05 s"):
        await policy.call(answering(repeat(EngineUnavailableError(), 100)))
    policy.on_resume.assert_not_called()


async def test_each_loss_starts_the_wait_afresh(policy, monkeypatch):
    clock = iter([1, 1, 100, 100])
    monkeypatch.setattr("deployments.retry.time", SimpleNamespace(monotonic=clock.__next__))
    results = [EngineUnavailableError(), RayActorError(), EngineUnavailableError(), "answer"]
    assert await policy.call(answering(results)) == "answer"


async def test_the_wait_is_bounded_only_while_no_replica_runs(policy, monkeypatch):
    states = [{"STARTING": 1}, {"RUNNING": 1}]

    async def deployment_states():
        return {"model": SimpleNamespace(replica_states=states.pop())}

    monkeypatch.setattr("deployments.retry.deployment_states", deployment_states)
    with pytest.raises(GramserveError, match="No replica of model"):
        await policy.call(asyncio.Future)
    assert not states


async def test_a_stream_goes_on_after_a_loss_until_nothing_is_left_to_ask_for(policy):
    attempts = [Stream(1, 2, RayActorError()), Stream(3, RayActorError()), None]
    assert [item async for item in policy.stream(iter(attempts).__next__)] == [1, 2, 3]
    assert [attempt.cancel.call_count for attempt in attempts[:2]] == [1, 1]


async def test_leaving_a_stream_cancels_its_call(policy):
    response = Stream(1, 2)
    stream = policy.stream(lambda: response)
    await anext(stream)
    await stream.aclose()
    response.cancel.assert_called_once()


async def test_leaving_a_call_leaves_no_error_for_asyncio_to_log(policy, caplog):
    class Response:
        cancel = Mock()

        def __await__(self):
            try:
                yield from asyncio.Future()
            except asyncio.CancelledError:
                raise RequestCancelledError("id") from None  # as Serve's does

    with suppress(TimeoutError):
        await asyncio.wait_for(policy.call(Response), 0.001)
    await asyncio.sleep(0.01)
    gc.collect()
    assert "never retrieved" not in caplog.text
