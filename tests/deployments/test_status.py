from types import SimpleNamespace

import pytest
from ray.serve.schema import DeploymentStatusOverview

from deployments import status


def state(name, trigger="CONFIG_UPDATE_STARTED", **replicas):
    return DeploymentStatusOverview(name, trigger, replicas, "")


@pytest.fixture
def controller(monkeypatch):
    """It gives the first of `answers` that is left, and a pause drops that one."""
    fake = SimpleNamespace(answers=[], other_ingresses=1)
    me = SimpleNamespace(app_name="app", deployment="ingress")
    monkeypatch.setattr(status.serve, "get_replica_context", lambda: me)
    monkeypatch.setattr(status, "_states", lambda _: fake.answers[0])
    monkeypatch.setattr(status, "time", SimpleNamespace(sleep=lambda _: fake.answers.pop(0)))
    monkeypatch.setattr(status, "running_replicas", lambda: {("app", "ingress"): fake.other_ingresses})
    return fake


async def test_health_counts_only_the_deployments_that_this_ingress_calls(controller):
    controller.answers = [{"old": state("HEALTHY", RUNNING=1), "added": state("UPDATING", STARTING=1)}]
    assert await status.deployments_down(["old", "removed"]) == []
    assert await status.deployments_down(["old", "added"]) == ["added"]


def test_a_new_configs_ingress_waits_for_the_new_replicas(controller):
    ingress = {"ingress": state("UPDATING", RUNNING=1, STARTING=1)}
    controller.answers = [
        ingress | {"model": state("UPDATING", RUNNING=1, STARTING=1)},
        ingress | {"model": state("DEPLOY_FAILED", RUNNING=1)},
        {},  # another config is being built
        last := ingress | {"model": state("UPDATING", RUNNING=1, STOPPING=1)},
    ]
    status.wait_to_take_over(["model"])
    assert controller.answers == [last]


@pytest.mark.parametrize(("trigger", "others"), [("CONFIG_UPDATE_STARTED", 0), ("HEALTH_CHECK_FAILED", 1)])
def test_a_first_ingress_or_one_for_a_dead_one_does_not_wait(controller, trigger, others):
    controller.other_ingresses = others
    controller.answers = [{"ingress": state("UPDATING", trigger), "model": state("UPDATING", STARTING=1)}]
    status.wait_to_take_over(["model"])
    assert controller.answers
