import pytest
from click import ClickException
from ray.serve.schema import ApplicationDetails, ServeApplicationSchema, ServeDeploySchema

from gramserve.command.launch.config_file import BUILDER
from gramserve.command.launch.existing_applications import ExistingApplications


def application(name, route, import_path=BUILDER):
    return ServeApplicationSchema(name=name, route_prefix=route, import_path=import_path)


def deployed(config, source="declarative"):
    return ApplicationDetails.model_construct(
        name=config.name,
        route_prefix=config.route_prefix,
        deployed_app_config=config if source == "declarative" else None,
        source=source,
        deployments={},
    )


SHOP = application("shop", "/shop", "shop:app")
CLUSTER = ExistingApplications(
    {
        "shop": deployed(SHOP),
        "gramserve": deployed(application("gramserve", "/")),
        "script": deployed(application("script", "/script"), "imperative"),
    }
)


def test_a_new_version_is_deployed_with_the_applications_that_serve_would_delete():
    config = ServeDeploySchema(applications=[new := application("gramserve", "/new")])
    CLUSTER.check_no_conflict([new])
    assert CLUSTER.added_to(config).applications == [new, SHOP]


@pytest.mark.parametrize(
    ("name", "route", "cause"),
    [("shop", "/a", "named 'shop'"), ("script", "/a", "named 'script'"), ("a", "/shop", "route /shop")],
)
def test_the_place_of_another_application_is_refused(name, route, cause):
    with pytest.raises(ClickException, match=cause):
        CLUSTER.check_no_conflict([application(name, route)])


def test_settings_for_the_whole_cluster_do_not_reach_the_others():
    own = [application("gramserve", "/")]
    with pytest.raises(ClickException, match="target_capacity"):
        CLUSTER.added_to(ServeDeploySchema(applications=own, target_capacity=0))
    config = CLUSTER.added_to(ServeDeploySchema(applications=own, logging_config={"log_level": "DEBUG"}))
    assert [bool(each.logging_config) for each in (config, *config.applications)] == [False, True, False]
