import re
from pathlib import Path

import pytest

import deployments
from deployments.config import AppConfig, ModelConfig, Restarts
from deployments.model.spec import ModelSpec
from deployments.updates import versions


def versions_of(a=None, more=(), commit="first", **args):
    config = AppConfig(models=[{"id": "x", "name": "a", **(a or {})}, {"id": "b"}, *more], **args)
    specs = [
        ModelSpec(model, f"{model.id}@{commit}", model.max_model_len or 64, 256) for model in config.models
    ]
    return {
        "compilers": versions.compilers_version(config),
        "ingress": versions.ingress_version(specs, config),
        **{spec.config.served_name: versions.model_version(spec, config) for spec in specs},
    }


@pytest.mark.parametrize(
    ("change", "restarted"),
    [
        ({"a": {"num_cpus": 1}}, {"a"}),
        ({"a": {"on_max_tokens": "truncate"}}, {"ingress"}),
        ({"a": {"sampling": {"top_k": 5}}}, {"ingress"}),
        ({"a": {"id": "y"}}, {"a", "ingress"}),
        ({"a": {"max_model_len": 32}}, {"a", "ingress"}),
        ({"a": {"autoscaling_config": {"max_replicas": 2}, "max_queued_requests": 1}}, set()),
        ({"a": {"adapters": {"mine": "org/lora"}}}, set()),
        ({"a": {"tensor_parallel": 2}}, {"a"}),
        ({"more": [{"id": "c"}]}, {"ingress"}),
        ({"commit": "second"}, {"a", "b", "ingress"}),
        ({"compilers": {"workers": 3}}, {"compilers"}),
        ({"compilers": {"autoscaling_config": {"max_replicas": 2}}}, set()),
        ({"ingress": {"autoscaling_config": {"max_replicas": 2}}}, set()),
        ({"empty_schema": "object"}, {"ingress"}),
        ({"recovery": {"wait_s": 1}}, {"a", "b", "ingress"}),
    ],
)
def test_a_setting_changes_the_version_of_those_that_read_it(change, restarted):
    after = versions_of(**change)
    assert {name for name, version in versions_of().items() if after[name] != version} == restarted


def test_new_code_changes_every_version(monkeypatch):
    before = versions_of()
    monkeypatch.setattr(versions, "_source_hash", lambda: "another")
    assert set(before.values()).isdisjoint(versions_of().values())


@pytest.mark.parametrize(
    ("files", "deployment"),
    [
        ("ingress/*.py", Restarts.INGRESS),
        ("model/deployment.py", Restarts.MODEL),
        ("model/settings.py", Restarts.MODEL),
    ],
)
def test_no_deployment_reads_a_setting_that_its_version_leaves_out(files, deployment):
    source = "".join(file.read_text() for file in Path(deployments.__file__).parent.glob(files))
    assert (read := set(re.findall(r"config\.(\w+)", source)))
    left_out = ModelConfig.model_fields.keys() - ModelConfig(id="x").settings_for(deployment).keys()
    assert read.isdisjoint(left_out)


def test_a_new_setting_must_say_what_it_restarts():
    with pytest.raises(TypeError, match=r"Extended\.colour"):

        class Extended(ModelConfig):
            colour: str = "red"
