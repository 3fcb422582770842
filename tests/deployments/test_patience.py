import asyncio
from types import SimpleNamespace

import pytest
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError

from deployments.errors import GramserveError
from deployments.patience import Patience
from replicas.errors import EngineStoppedError, EngineUnavailableError


@pytest.fixture
def patience(monkeypatch):
    monkeypatch.setattr("deployments.patience._PAUSE_S", 0.01)
    return Patience("model", max_resumes=2, wait_s=0.05)


async def test_a_call_may_lose_only_a_few_replicas(patience):
    await patience.recover(RayActorError())
    await patience.recover(EngineStoppedError())
    with pytest.raises(GramserveError) as caught:
        await patience.recover(RayActorError())
    assert (caught.value.status, caught.value.code) == (503, "too_many_resumes")


async def test_a_full_queue_turns_away_a_new_call_but_not_a_resumed_one(patience):
    with pytest.raises(BackPressureError):
        await patience.recover(BackPressureError(1, 1))
    await patience.recover(RayActorError())
    await patience.recover(BackPressureError(1, 1))


async def test_an_engine_that_was_dead_already_costs_time_but_no_resume(patience):
    with pytest.raises(GramserveError, match=r"within 0\.05 s"):
        for _ in range(100):
            await patience.recover(EngineUnavailableError())
    assert patience.resumes == 0


async def test_the_wait_is_bounded_only_while_no_replica_runs(patience, monkeypatch):
    states = [{"STARTING": 1}, {"RUNNING": 1}]

    async def deployment_states():
        return {"model": SimpleNamespace(replica_states=states.pop())}

    monkeypatch.setattr("deployments.patience.deployment_states", deployment_states)
    with pytest.raises(GramserveError, match="No replica of model"):
        await patience.result(asyncio.Event().wait())
    assert not states
