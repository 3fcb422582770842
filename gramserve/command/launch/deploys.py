"""Turns a failed deploy into an error, since Ray's `serve run` exits with 0 or does not notice."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from click import ClickException
from ray import serve
from ray.exceptions import RayActorError
from ray.serve.schema import ApplicationStatusOverview

from deployments.ingress.access import KEY_VARIABLE

_POLL_S = 0.5
_LATER_POLL_S = 5


@contextmanager
def raising_serve_errors() -> Iterator[None]:
    """Serve's `run` exits with 0 on an error and on Ctrl-C. This raises each of them again."""
    try:
        yield
    except SystemExit as stop:
        if stop.code:
            raise
        if isinstance(stop.__context__, Exception):
            raise ClickException(str(stop.__context__)) from None
        raise KeyboardInterrupt from None


def wait_until_running(
    names: Collection[str], on_status: Callable[[ApplicationStatusOverview], None] = lambda _: None
) -> None:
    while True:
        applications = serve.status().applications
        for name in names:
            if name not in applications:
                raise ClickException(f"The application {name!r} was deleted before it ran.")
            on_status(applications[name])
            _raise_if_failed(name, applications[name])
        if all(applications[name].status == "RUNNING" for name in names):
            return
        time.sleep(_POLL_S)


def watch_updates(names: Collection[str] | None = None) -> NoReturn:
    """Raises once no application can serve. One failed update is not enough, since exiting may stop Ray.

    On a shared cluster, only the applications in `names` count.
    """
    while True:
        time.sleep(_LATER_POLL_S)
        with suppress(RayActorError):  # `serve shutdown` leaves Ray up, for another deploy
            found = serve.status().applications
            applications = {name: each for name, each in found.items() if names is None or name in names}
            if applications and all(map(_is_lost, applications.values())):
                raise _failure(*next(iter(applications.items())))


def _is_lost(application: ApplicationStatusOverview) -> bool:
    dead = {
        name
        for name, deployment in application.deployments.items()
        if deployment.status == "DEPLOY_FAILED" and "RUNNING" not in deployment.replica_states
    }
    models = {name for name in application.deployments if name.startswith("model:")}
    return "ingress" in dead or (bool(models) and models <= dead)


def _raise_if_failed(name: str, application: ApplicationStatusOverview) -> None:
    # Serve would retry an ingress that lacks its key. The last line of the traceback says what to do.
    if (ingress := application.deployments.get("ingress")) and KEY_VARIABLE in ingress.message:
        raise ClickException(ingress.message.rpartition("RuntimeError: ")[2].strip())
    if application.status == "DEPLOY_FAILED":
        raise _failure(name, application)


def _failure(name: str, application: ApplicationStatusOverview) -> ClickException:
    failed = {key: each for key, each in application.deployments.items() if each.status == "DEPLOY_FAILED"}
    causes = [application.message, *(f"{key}: {each.message}" for key, each in failed.items())]
    return ClickException("\n".join([f"The application {name!r} failed to deploy.", *causes]).rstrip())
