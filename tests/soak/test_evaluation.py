"""`gramserve eval` starts a Ray of its own for each run, in one process."""

import os
import subprocess
from tempfile import TemporaryDirectory

from tests.conftest import TEST_MODEL
from tests.e2e.server import COMMAND


def test_a_second_run_starts_as_the_first_did(pytestconfig):
    arguments = ["examples/labelled.csv", "--schema", "examples/review.json", "--limit", "1"]
    arguments += ["--model", TEST_MODEL, "--prompt", "Review: {text}", "--prompt", "{text}"]
    with TemporaryDirectory() as folder:
        environment = os.environ | {"RAY_TMPDIR": folder}
        output = subprocess.check_output(
            [COMMAND, "eval", *arguments], cwd=pytestconfig.rootpath, env=environment
        )
    assert b"prompt 2" in output
