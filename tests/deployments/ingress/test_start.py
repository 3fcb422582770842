import pickle
import subprocess
import sys

import pytest

from deployments.app import ingress_options
from deployments.config import IngressConfig, ModelConfig
from deployments.model.reading import read_model_spec
from tests.conftest import TEST_MODEL

START = """
import pickle, sys
import deployments.ingress.http
from deployments.ingress.planning import Planner
from deployments.wire.chat import ChatRequest

request = ChatRequest.parse({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
Planner(pickle.load(sys.stdin.buffer)).chat(request, None)
assert not {"torch", "xgrammar"} & sys.modules.keys()
"""


def test_an_ingress_plans_a_request_without_torch():
    """The import contract cannot see what transformers imports."""
    spec = read_model_spec(ModelConfig(id=TEST_MODEL))
    subprocess.run([sys.executable, "-c", START], input=pickle.dumps(spec), check=True)


def test_model_and_compiler_replicas_load_neither_torch_nor_transformers():
    script = (
        "import sys, deployments.model.deployment, deployments.compilers.deployment;"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("asked", "nodes", "replicas", "for_each_node", "surges"),
    [
        ({}, 1, (1, 1), None, True),
        ({}, 2, (2, 2), 1, False),
        ({}, 3, (2, 2), 1, True),
        ({"max_replicas": 1}, 3, (1, 1), None, True),
        ({"min_replicas": 1}, 3, (1, 1), None, True),
        ({"initial_replicas": 1}, 3, (1, 1), None, True),
        ({"max_replicas": 16}, 3, (2, 16), None, True),
    ],
)
def test_the_ingress_is_spread_over_the_nodes(asked, nodes, replicas, for_each_node, surges):
    options = ingress_options(IngressConfig(autoscaling_config=asked), nodes, cpus=2)
    scaling = options["autoscaling_config"]
    assert (scaling["min_replicas"], scaling["max_replicas"]) == replicas
    assert options.get("max_replicas_per_node") == for_each_node
    assert bool(options["max_surge_percent"]) == surges
    assert ("resources" in options["ray_actor_options"]) == (replicas == (1, 1))


@pytest.mark.parametrize(
    ("asked", "cpus", "replicas"), [({}, 7, 1), ({}, 16, 4), ({}, 512, 8), ({"max_replicas": 2}, 16, 2)]
)
def test_the_ingress_is_sized_by_cores(asked, cpus, replicas):
    scaling = ingress_options(IngressConfig(autoscaling_config=asked), 1, cpus)["autoscaling_config"]
    assert scaling["min_replicas"] == scaling["max_replicas"] == replicas
