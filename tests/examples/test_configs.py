from pathlib import Path

import kubernetes_validate
import pytest
import ray
import yaml
from ray._private import ray_constants
from ray.serve.config import AutoscalingConfig
from ray.serve.schema import ServeDeploySchema

from deployments.app import model_options
from deployments.config import DRAIN_S, AppConfig

EXAMPLES = Path(__file__).parents[2] / "examples"
SERVICE = yaml.safe_load((EXAMPLES / "ray_service.yaml").read_text())
DRAIN_VARIABLE = "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"


@pytest.mark.parametrize(
    "text", [(EXAMPLES / "multi_gpu.yaml").read_text(), SERVICE["spec"]["serveConfigV2"]]
)
def test_serve_and_gramserve_take_the_config(text):
    [application] = ServeDeploySchema.model_validate(yaml.safe_load(text)).applications
    for model in AppConfig(**application.args).models:
        assert AutoscalingConfig(**model_options(model, 0, 1)["autoscaling_config"]).max_replicas > 1


def test_kubernetes_takes_the_pod_templates():
    cluster = SERVICE["spec"]["rayClusterConfig"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)


def test_every_pod_gets_the_whole_drain():
    cluster = SERVICE["spec"]["rayClusterConfig"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        variables = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
        assert DRAIN_S == int(variables[DRAIN_VARIABLE]) < pod["terminationGracePeriodSeconds"]
    assert hasattr(ray_constants, DRAIN_VARIABLE)


def test_kuberay_gives_a_token_to_the_ray_that_we_install():
    cluster = SERVICE["spec"]["rayClusterConfig"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
