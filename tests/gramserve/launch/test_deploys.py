from dataclasses import replace

import pytest
from click import ClickException
from ray.serve.schema import ApplicationStatusOverview, DeploymentStatusOverview, ServeStatus

from gramserve.command.launch import deploys

WELL = DeploymentStatusOverview("HEALTHY", "CONFIG_UPDATE_COMPLETED", {"RUNNING": 1}, "")
STARTING = DeploymentStatusOverview("UPDATING", "CONFIG_UPDATE_STARTED", {"STARTING": 1}, "")
DEAD = DeploymentStatusOverview("DEPLOY_FAILED", "REPLICA_STARTUP_FAILED", {}, "No weights")
AS_BEFORE = DeploymentStatusOverview("DEPLOY_FAILED", "REPLICA_STARTUP_FAILED", {"RUNNING": 1}, "No weights")


@pytest.fixture
def statuses(monkeypatch):
    """Serve reports each in turn, and then raises `StopIteration`."""
    monkeypatch.setattr(deploys, "_POLL_S", 0)
    monkeypatch.setattr(deploys, "_LATER_POLL_S", 0)

    def report(*rows):
        applications = [
            ApplicationStatusOverview(status, "", 0, {"ingress": ingress, "model:a": a, "model:b": b})
            for status, ingress, a, b in rows
        ]
        reports = (ServeStatus(applications={"app": each}) for each in applications)
        monkeypatch.setattr("ray.serve.status", reports.__next__)

    return report


def test_the_first_deploy_must_start_every_model(statuses):
    statuses(("DEPLOYING", WELL, WELL, STARTING), ("RUNNING", WELL, WELL, WELL))
    deploys.wait_until_running(["app"])
    statuses(("DEPLOYING", WELL, WELL, STARTING), ("DEPLOY_FAILED", WELL, WELL, DEAD))
    with pytest.raises(ClickException, match="model:b: No weights"):
        deploys.wait_until_running(["app"])


def test_a_failed_update_is_outlived_while_anything_may_serve(statuses):
    rows = [
        (WELL, WELL, WELL),
        (AS_BEFORE, AS_BEFORE, AS_BEFORE),
        (WELL, WELL, DEAD),
        (STARTING, STARTING, DEAD),
    ]
    statuses(*(("DEPLOY_FAILED", *row) for row in rows))
    with pytest.raises(StopIteration):
        deploys.watch_updates()


@pytest.mark.parametrize("row", [(WELL, DEAD, DEAD), (DEAD, WELL, WELL)])
def test_one_that_leaves_nothing_ends_the_command(statuses, row):
    statuses(("DEPLOY_FAILED", *row))
    with pytest.raises(ClickException, match="No weights"):
        deploys.watch_updates()


def test_another_application_does_not_end_the_command(statuses):
    statuses(("DEPLOY_FAILED", DEAD, DEAD, DEAD))
    with pytest.raises(StopIteration):
        deploys.watch_updates(["mine"])


def test_a_missing_key_is_reported_before_serve_has_retried(statuses):
    message = "Traceback:\nRuntimeError: Set GRAMSERVE_API_KEY."
    statuses(("DEPLOYING", replace(STARTING, message=message), WELL, WELL))
    with pytest.raises(ClickException, match=r"^Set GRAMSERVE_API_KEY\.$"):
        deploys.wait_until_running(["app"])
