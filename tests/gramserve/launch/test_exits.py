"""The real command, on a Ray of its own with no proxy and no model, which would take long to start."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from tests.e2e.server import LOOPBACK_ONLY

# Ray takes twenty seconds to miss a raylet otherwise.
QUICK_CHECKS = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "200"}


@pytest.fixture
def cluster():
    """Starts `gramserve run` on the given applications."""
    started = []

    def run(applications, *options):
        path = Path(folder, "cluster.yaml")
        path.write_text(yaml.safe_dump({"proxy_location": "Disabled", "applications": applications}))
        process = psutil.Popen(
            [Path(sys.executable).with_name("gramserve"), "run", "--address", "local", *options, path],
            env={
                **os.environ,
                **LOOPBACK_ONLY,
                **QUICK_CHECKS,
                "RAY_TMPDIR": folder,
                "PYTHONUNBUFFERED": "1",
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        assert any("Submitted" in line for line in process.stdout)
        started.extend(process.children(recursive=True))
        return process

    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield run
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_a_failed_deploy_is_a_failure_with_its_cause(cluster):
    # This fails sooner than an import would, which Serve tries in four new workers.
    missing = {"working_dir": "file:///no_such_code.zip"}
    process = cluster([{"name": "app", "import_path": "a:b", "runtime_env": missing}], "--non-blocking")
    output, _ = process.communicate(timeout=240)
    assert "no_such_code.zip" in output.partition("Error: The application 'app' failed to deploy")[2]
    assert process.returncode == 1


def test_the_command_ends_with_its_raylet(cluster):
    process = cluster([])
    [raylet] = [child for child in process.children() if child.name() == "raylet"]
    raylet.kill()
    assert "raylet has died" in process.communicate(timeout=240)[0]
    assert process.returncode == 1
