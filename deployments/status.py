"""Which of the application's deployments can serve.

We ask Serve's controller, since a probe sent to a busy replica would wait in its queue and count as load. The
controller lists no deployments while it builds a new config, or after that fails, though they all still run.
"""

import asyncio
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from cachetools.func import ttl_cache
from ray import serve
from ray.serve.schema import DeploymentStatusOverview

from deployments.serve_compat import running_replicas

# Health probes need no key, so limit them to one thread and one query a second: they must not delay requests.
_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="status")
_PERIOD_S = 1
_SERVING_STATES = {"RUNNING", "UPDATING", "PENDING_MIGRATION"}


async def deployment_states() -> dict[str, DeploymentStatusOverview]:
    return await asyncio.wrap_future(_THREAD.submit(_states, serve.get_replica_context().app_name))


async def deployments_down(names: Collection[str]) -> list[str]:
    """Checks only `names`, since a new config may have added deployments that this replica does not call."""
    states = await deployment_states()
    return [name for name in names if name in states and not _can_serve(states[name])]


async def replicas_running(name: str) -> int:
    deployment = (await deployment_states()).get(name)
    return (
        sum(n for state, n in deployment.replica_states.items() if state in _SERVING_STATES)
        if deployment
        else 0
    )


def wait_to_take_over(names: Collection[str]) -> None:
    """During a config update, blocks a new replica until `names` are ready, as long as an old one still
    serves.
    """
    me = serve.get_replica_context()
    own = _states(me.app_name).get(me.deployment)
    if not own or own.status_trigger != "CONFIG_UPDATE_STARTED":
        return
    while running_replicas().get((me.app_name, me.deployment)):
        states = _states(me.app_name)
        if all(name in states and _is_updated(states[name]) for name in names):
            return
        time.sleep(_PERIOD_S)


@ttl_cache(ttl=_PERIOD_S)
def _states(app_name: str) -> dict[str, DeploymentStatusOverview]:
    return serve.status().applications[app_name].deployments


def _can_serve(deployment: DeploymentStatusOverview) -> bool:
    # A deployment that is scaled to zero can serve: a request wakes it, and waits for its first replica.
    is_scaling = deployment.status_trigger == "AUTOSCALING" and deployment.status != "UNHEALTHY"
    has_replica = not _SERVING_STATES.isdisjoint(deployment.replica_states)
    return has_replica or deployment.status == "HEALTHY" or is_scaling


def _is_updated(deployment: DeploymentStatusOverview) -> bool:
    """Whether the new replicas are up. Old ones may still be draining."""
    is_starting = deployment.status == "UPDATING" and "STARTING" in deployment.replica_states
    return _can_serve(deployment) and not is_starting and deployment.status != "DEPLOY_FAILED"
