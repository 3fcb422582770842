"""Keeps a cluster's other applications, which Serve would delete if a new config left them out."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import ray
from click import ClickException
from ray.serve.schema import ApplicationDetails, ServeApplicationSchema, ServeDeploySchema

from deployments.serve_compat import serve_details
from gramserve.command.launch.config_file import is_ours


@dataclass(frozen=True)
class ExistingApplications:
    applications: dict[str, ApplicationDetails] = field(default_factory=dict)
    target_capacity: float | None = None
    has_serve: bool = False

    @classmethod
    def at(cls, address: str) -> "ExistingApplications":
        """Reads the applications and disconnects, so that `serve run` can connect with its own options."""
        with ray.init(address=address, log_to_driver=False):
            details = serve_details()
        if not details:
            return cls()
        staying = {name: each for name, each in details.applications.items() if each.status != "DELETING"}
        return cls(staying, details.target_capacity, has_serve=True)

    def check_no_conflict(self, applications: list[ServeApplicationSchema]) -> None:
        """Raises if a new application would take another's name or route.

        It may replace its own old version.
        """
        routes = {each.route_prefix: each.name for each in self._besides(applications) if each.route_prefix}
        for new in applications:
            if (old := self.applications.get(new.name)) and not _is_version_of(new, old):
                raise ClickException(
                    f"The cluster has another application named {new.name!r}. Give yours a `name` of its own."
                )
            if owner := routes.get(new.route_prefix or ""):
                raise ClickException(
                    f"The cluster's application {owner!r} has the route {new.route_prefix}. "
                    f"Give {new.name!r} a `route_prefix` of its own."
                )

    def added_to(self, config: ServeDeploySchema) -> ServeDeploySchema:
        """Returns `config` plus the other applications' deployed configs, so that Serve keeps them."""
        others = [
            each.deployed_app_config
            for each in self._besides(config.applications)
            if each.source == "declarative" and each.deployed_app_config
        ]
        if not others:
            return config
        if config.target_capacity not in (None, self.target_capacity):
            raise ClickException("`target_capacity` would scale the cluster's other applications too.")
        # Serve would give the file's `logging_config` to the others too.
        new_applications = [
            each.model_copy(update={"logging_config": each.logging_config or config.logging_config})
            for each in config.applications
        ]
        kept = {"target_capacity": self.target_capacity, "logging_config": None}
        return config.model_copy(update={"applications": new_applications + others, **kept})

    def _besides(self, applications: Iterable[ServeApplicationSchema]) -> list[ApplicationDetails]:
        names = {each.name for each in applications}
        return [each for name, each in self.applications.items() if name not in names]


def _is_version_of(new: ServeApplicationSchema, old: ApplicationDetails) -> bool:
    if old.source == "declarative" and (config := old.deployed_app_config):
        return config.import_path == new.import_path or (is_ours(config) and is_ours(new))
    # Serve keeps no import path for an application deployed from Python, so go by its deployments.
    return {"ingress", "compilers"} <= old.deployments.keys()
