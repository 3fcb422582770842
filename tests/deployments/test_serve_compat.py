"""These fail when Ray moves or renames something that `serve_compat` depends on."""

import ast
import re
import sys
from contextlib import nullcontext
from contextvars import Context
from pathlib import Path
from unittest.mock import Mock

import pytest
import ray
from ray import serve
from ray._common.constants import HEAD_NODE_RESOURCE_NAME
from ray.serve import scripts
from ray.serve._private import constants
from ray.serve._private.build_app import build_app
from ray.serve._private.config import DeploymentConfig
from ray.serve._private.controller import ServeController
from ray.serve._private.deploy_utils import get_deploy_args
from ray.serve.context import _get_serve_request_context, _set_request_context

import deployments
import gramserve
from deployments import serve_compat


def test_no_other_module_uses_a_private_name_of_rays():
    private = re.compile(r"^ray\..*(\b_|experimental)|RAY_[A-Za-z]|__internal_")
    users = set()
    for path in (path for each in (deployments, gramserve) for path in Path(each.__path__[0]).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            imported = node.names if isinstance(node, ast.Import | ast.ImportFrom) else []
            names = [f"{getattr(node, 'module', '')}.{each.name}".lstrip(".") for each in imported]
            if any(
                map(
                    private.search,
                    [*names, *([ast.unparse(node)] * isinstance(node, ast.Attribute | ast.Constant))],
                )
            ):
                users.add(path.parent.name)
    assert users == {"serve_compat"}


@pytest.mark.parametrize("name", [*serve_compat.REPLICA_VARIABLES, *serve_compat.CONTROLLER_VARIABLES])
def test_serve_reads_each_variable_that_we_set(name):
    assert f'"{name}"' in Path(constants.__file__).read_text()


@pytest.mark.parametrize("name", serve_compat.RAYLET_VARIABLES)
def test_the_raylet_reads_each_variable_that_we_set(name):
    raylet = Path(ray.__file__).parent / "core/src/ray/raylet/raylet"
    assert name.encode() in raylet.read_bytes()


def test_the_head_node_has_this_resource():
    assert serve_compat.HEAD_NODE_RESOURCE == HEAD_NODE_RESOURCE_NAME


def test_a_detached_context_keeps_the_id_and_not_the_key_that_cancels():
    def in_a_request():
        _set_request_context(request_id="public", _internal_request_id="cancels")
        return serve_compat.detached_context()

    detached = Context().run(in_a_request)
    assert detached.run(serve_compat.request_id) == "public"
    assert detached.run(_get_serve_request_context)._internal_request_id != "cancels"


def test_a_pinned_version_outlasts_the_one_that_serve_writes(monkeypatch):
    monkeypatch.setattr(ray, "get_runtime_context", Mock())
    pinned = serve_compat.pin_version(serve.deployment(Mock, max_ongoing_requests=7), "ours")
    [built] = build_app(pinned.bind(), name="app", make_deployment_handle=Mock()).deployments
    sent = get_deploy_args(
        "a", built._replica_config, deployment_config=built._deployment_config, version="its"
    )
    config = DeploymentConfig.from_proto_bytes(sent["deployment_config_proto_bytes"])
    assert (config.version, config.max_ongoing_requests) == ("ours", 7)


@pytest.mark.parametrize(
    "method",
    [
        "_all_running_replicas",
        "list_deployments_internal",
        "get_proxy_location",
        "get_serve_instance_details",
    ],
)
def test_the_controller_has_the_methods_that_we_call(method):
    assert hasattr(ServeController, method)


def test_serves_run_command_shuts_down_through_the_function_that_we_replace(monkeypatch, tmp_path):
    monkeypatch.setattr(serve, "shutdown", shutdown := Mock())
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    client = Mock(deploy_apps=Mock(side_effect=KeyboardInterrupt))
    monkeypatch.setattr("ray.serve._private.api.serve_start", lambda **_: client)
    monkeypatch.setattr("sys.path", [*sys.path])
    (path := tmp_path / "a.yaml").write_text("applications: []")
    for context, calls in (serve_compat.keeping_serve_up(), 0), (nullcontext(), 1):
        with context, pytest.raises(SystemExit):
            scripts.run.main([str(path)])
        assert shutdown.call_count == calls
