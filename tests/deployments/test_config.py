from functools import partial
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError
from ray.serve.schema import ServeDeploySchema

from deployments.app import model_options, models_options
from deployments.config import AppConfig, CompilersConfig, ModelConfig
from deployments.model.reading import read_model_spec
from tests.conftest import TEST_MODEL


def test_the_shipped_config_serves_the_default_model_on_loopback():
    shipped = yaml.safe_load((Path(__file__).parents[2] / "cluster.yaml").read_text())
    deploy = ServeDeploySchema.model_validate(shipped)
    assert deploy.http_options.host == "127.0.0.1"
    first, resting = AppConfig(**deploy.applications[0].args).models
    assert first.id == "ibm-granite/granite-4.0-350m"
    assert (resting.id, resting.autoscaling_config) == (TEST_MODEL, {"min_replicas": 0})
    assert [each["ray_actor_options"]["num_gpus"] for each in models_options([first, resting], 1)] == [1, 0]


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ({"models": []}, "models"),
        ({"models": [{"id": "a"}], "api_key": "x"}, "api_key"),
        ({"models": [{"id": "a", "max_len": 5}]}, "max_len"),
        ({"models": [{"id": "a", "autoscaling_config": {"max_replica": 2}}]}, "max_replica"),
        ({"models": [{"id": "a"}], "compilers": {"timeout": 1}}, "timeout"),
        ({"models": [{"id": "a"}, {"id": "b", "name": "a"}]}, "served as 'a'"),
        *(
            ({"models": [{"id": "a"}], "allowed_origins": [origin]}, "neither an origin")
            for origin in ("null", "example.com", "https://example.com/page", "https://*.example.com")
        ),
    ],
)
def test_a_bad_config_is_refused_by_name(args, named):
    with pytest.raises(ValidationError, match=named):
        AppConfig(**args)


@pytest.fixture(params=["kv_cache_bytes", "constraint_cache_bytes", "memory_bytes", "cache_bytes"])
def read_size(request):
    name = request.param
    section = partial(ModelConfig, id="a") if name in ModelConfig.model_fields else CompilersConfig
    return lambda written: getattr(section(**{name: written}), name)


def test_sizes_take_units(read_size):
    assert {read_size(each) for each in (2**31, "2GiB", " 2 gib ", "2Gi", "2048Mi")} == {2**31}
    assert {read_size(each) for each in ("2,000,000,000", "2_000MB", "2G", "2e9", 2e9, ".002TB")} == {
        2 * 10**9
    }


def test_a_size_is_never_read_in_part(read_size):
    causes = {
        "comma": ["1,5GiB", "1,500MiB", "20,00,000"],
        "not a number and a unit": ["2.000.000", "2 000 000", "1GiB 512MiB", "2*1024", "-1GiB", ""],
        "needs a unit": ["1.5", "2.000"],
        "byte unit": ["2gigs"],
        "not a size": [True],
        "greater than 0": [0, "0Gi"],
    }
    for cause, sizes in causes.items():
        for size in sizes:
            with pytest.raises(ValidationError, match=cause):
                read_size(size)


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
        ({"tensor_parallel": 2}, 5, 1, 1, 2),
    ],
)
def test_resources_follow_the_cluster(entry, cluster_gpus, model_count, num_gpus, max_replicas):
    options, *_ = models_options([ModelConfig(id="a", **entry)] * model_count, cluster_gpus)
    assert options["ray_actor_options"]["num_gpus"] == num_gpus
    assert options["autoscaling_config"]["max_replicas"] == max_replicas


@pytest.mark.parametrize(
    ("entry", "gpus", "size"),
    [({}, 0, (32, 512)), ({}, 1, (512, 2048)), ({"max_batch_size": 32}, 1, (32, 2048))],
)
def test_a_step_is_sized_for_its_device(entry, gpus, size):
    model = ModelConfig(id="a", **entry)
    assert model.step_size(gpus) == size
    assert model_options(model, gpus, 1)["autoscaling_config"]["target_ongoing_requests"] == 0.75 * size[0]


def test_the_context_is_the_models_unless_the_config_asks_for_less():
    assert read_model_spec(ModelConfig(id=TEST_MODEL)).context == 8192
    assert read_model_spec(ModelConfig(id=TEST_MODEL, max_model_len=512)).context == 512
    with pytest.raises(ValueError, match="at most 8192"):
        read_model_spec(ModelConfig(id=TEST_MODEL, max_model_len=8193))
