from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError
from ray.serve.schema import ServeDeploySchema

from deployments.app import model_options
from deployments.config import AppConfig, ModelConfig
from deployments.model.spec import read_model_spec
from tests.conftest import DEFAULT_MODEL


def test_the_shipped_config_serves_the_default_model_on_loopback():
    shipped = yaml.safe_load((Path(__file__).parents[2] / "cluster.yaml").read_text())
    deploy = ServeDeploySchema.model_validate(shipped)
    assert deploy.http_options.host == "127.0.0.1"
    assert [model.id for model in AppConfig(**deploy.applications[0].args).models] == [DEFAULT_MODEL]


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ({"models": []}, "models"),
        ({"models": [{"id": "a"}], "api_key": "x"}, "api_key"),
        ({"models": [{"id": "a", "max_len": 5}]}, "max_len"),
        ({"models": [{"id": "a", "autoscaling_config": {"max_replica": 2}}]}, "max_replica"),
        ({"models": [{"id": "a"}], "compilers": {"timeout": 1}}, "timeout"),
        ({"models": [{"id": "a"}, {"id": "b", "name": "a"}]}, "served as 'a'"),
    ],
)
def test_a_bad_config_is_refused_by_name(args, named):
    with pytest.raises(ValidationError, match=named):
        AppConfig(**args)


def test_sizes_take_units():
    assert ModelConfig(id="a", kv_cache_bytes="2GiB").kv_cache_bytes == 2**31


@pytest.mark.parametrize(
    ("entry", "cluster_gpus", "model_count", "num_gpus", "max_replicas"),
    [
        ({}, 0, 1, 0, 1),
        ({}, 4, 1, 1, 4),
        ({}, 1, 2, 0.5, 1),
        ({"num_gpus": 0}, 4, 1, 0, 1),
        ({"num_gpus": 1}, 0, 1, 1, 1),
        ({"autoscaling_config": {"min_replicas": 3}}, 0, 1, 0, 3),
        ({"autoscaling_config": {"max_replicas": 2}}, 4, 1, 1, 2),
    ],
)
def test_resources_follow_the_cluster(entry, cluster_gpus, model_count, num_gpus, max_replicas):
    options = model_options(ModelConfig(id="a", **entry), cluster_gpus, model_count)
    assert options["ray_actor_options"]["num_gpus"] == num_gpus
    assert options["autoscaling_config"]["max_replicas"] == max_replicas


def test_the_context_is_the_models_unless_the_config_asks_for_less():
    assert read_model_spec(ModelConfig(id=DEFAULT_MODEL)).context == 8192
    assert read_model_spec(ModelConfig(id=DEFAULT_MODEL, max_model_len=512)).context == 512
    with pytest.raises(ValueError, match="at most 8192"):
        read_model_spec(ModelConfig(id=DEFAULT_MODEL, max_model_len=8193))
