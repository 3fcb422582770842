"""`gramserve run` beside the shared server, which stands for somebody else's application."""

import os
import subprocess

import pytest
import yaml
from ray import serve

from tests.e2e.server import COMMAND, LOOPBACK_ONLY, wait_until

GUEST = """
from ray import serve

app = serve.deployment(lambda: "here", name="guest", ray_actor_options={"num_cpus": 0}).bind()
"""


@pytest.mark.usefixtures("handle")
def test_run_adds_and_removes_only_its_own_application(server, http, tmp_path):
    (tmp_path / "guest.py").write_text(GUEST)
    guest = {"name": "guest", "route_prefix": "/guest", "import_path": "guest:app"}
    guest["runtime_env"] = {"env_vars": {"PYTHONPATH": str(tmp_path)}}
    (path := tmp_path / "guest.yaml").write_text(yaml.safe_dump({"applications": [guest]}))
    before = server.replicas("ingress")

    command = [COMMAND, "run", "--address", server.ray_address, path]
    with subprocess.Popen(command, env=os.environ | LOOPBACK_ONLY) as process:
        try:
            wait_until(lambda: process.poll() is not None or http.get("/guest").text == "here", "it serves")
        finally:
            process.terminate()

    assert (process.returncode, [*serve.status().applications]) == (0, ["gramserve"])
    assert (server.health(), server.replicas("ingress")) == (200, before)
