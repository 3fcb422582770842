import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from ray.serve.schema import ServeDeploySchema

from deployments.config import AppConfig
from gramserve.command import main
from gramserve.command.launch.config_file import check_access, read_config_file
from gramserve.command.schemas import opened_schema
from gramserve.command.shadowing import outside_shadowing_folder
from tests.conftest import TEST_MODEL
from tests.e2e.server import COMMAND

SHIPPED = Path(__file__).parents[2] / "cluster.yaml"
MODELS = """
from pydantic import BaseModel
print("noise")
class Tags(BaseModel):
    tags: set[str]
"""


def read_schema(source):
    with opened_schema(source) as opened:
        return opened.schema


def gramserve(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def test_help_is_ours_and_needs_no_ray():
    code = (
        "import sys; from gramserve.command import main; assert not {'ray', 'torch'} & {*sys.modules}; main()"
    )
    assert "Label a file" in subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)


@pytest.mark.parametrize("name", ["run", "deploy", "status", "config", "build", "start", "shutdown"])
def test_rays_subcommands_are_there(name):
    assert gramserve(name, "--help").exit_code == 0 and name in gramserve("--help").output


def test_the_printed_config_is_what_the_flags_say(tmp_path):
    flags = [
        "a/b",
        "c/d",
        "--port",
        81,
        "--quantization",
        "int4",
        "--kv-cache-bytes",
        "1GiB",
        "--log-prompts",
    ]
    (file := tmp_path / "a.yaml").write_text(
        printed := gramserve("serve", *flags, "--api-key", "s3cret", "--print-config").output
    )
    config = read_config_file(file)
    args = AppConfig.model_validate(config.applications[0].args)
    assert (config.http_options.host, config.http_options.port, args.log_prompts) == ("127.0.0.1", 81, True)
    assert [(each.id, each.quantization, each.kv_cache_bytes) for each in args.models] == [
        ("a/b", "int4", 2**30),
        ("c/d", "int4", 2**30),
    ]
    assert "s3cret" not in printed
    assert config.controller_options == read_config_file(SHIPPED).controller_options
    assert yaml.safe_load(gramserve("serve", "--config", file, "--print-config").output) == yaml.safe_load(
        printed
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["llama3:8b"], "no hub id like"),
        (["nobody/nothing"], "nobody/nothing is not on this disk"),
        (["cluster.yaml"], "--config"),
        ([TEST_MODEL, "--max-batch-size", 0], "--max-batch-size"),
        ([TEST_MODEL, "--kv-cache-bytes", "lots"], "--kv-cache-bytes"),
        ([TEST_MODEL, "--kv-cache-bytes", "1MB"], "cannot hold one sequence"),
        ([TEST_MODEL, "--max-model-len", 10**6], "at most 8192"),
        ([Path(__file__).parent], "no config.json"),
    ],
)
def test_a_slip_is_one_line_before_ray_starts(port, arguments, cause):
    result = gramserve("serve", *arguments, "--port", port)
    [line] = result.output.splitlines()
    assert (result.exit_code, cause in line) == (1, True)


@pytest.mark.parametrize("key", [None, ""])
def test_the_images_command_refuses_to_start_without_a_key(monkeypatch, key):
    monkeypatch.setattr("os.environ", {} if key is None else {"GRAMSERVE_API_KEY": key})
    command = json.loads(SHIPPED.with_name("Dockerfile").read_text().rpartition("CMD")[2])
    result = gramserve(*command[1:])
    [line] = result.output.splitlines()
    assert (result.exit_code, "with no API key" in line) == (1, True)


@pytest.mark.parametrize("source", [["a/b"], ["--config", SHIPPED]])
def test_a_flag_says_that_no_key_is_meant(monkeypatch, source):
    monkeypatch.delenv("GRAMSERVE_API_KEY", raising=False)
    printed = gramserve("serve", *source, "--host", "0.0.0.0", "--allow-no-key", "--print-config").output
    check_access(ServeDeploySchema.model_validate(yaml.safe_load(printed)))


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in gramserve("serve", "--port", taken.getsockname()[1]).output


@pytest.mark.parametrize(
    ("code", "words"), [("GatedRepo", "is gated"), ("RepoNotFound", "check its spelling")]
)
def test_the_hubs_refusal_is_one_line(port, code, words):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
        command = [COMMAND, "serve", "org/model", "--port", str(port)]
        ran = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        hub.shutdown()
    [line] = ran.stderr.splitlines()
    assert (ran.returncode, words in line) == (1, True)


def test_a_local_model_keeps_its_name_when_the_command_leaves_a_shadowing_folder(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "deployments.py").touch()
    args = {"models": [{"id": "mine"}, {"id": "org/model"}]}
    with chdir(tmp_path), outside_shadowing_folder(args):
        assert not Path("deployments.py").exists()
    assert args["models"] == [{"id": str(tmp_path / "mine"), "name": "mine"}, {"id": "org/model"}]


def test_check_reads_a_model_of_a_users_own_deployments_and_its_exit_suits_ci(tmp_path):
    (tmp_path / "deployments.py").write_text(MODELS)
    (tmp_path / "tags.yaml").write_text(
        "{type: array, uniqueItems: true, minItems: 9, items: {type: integer}}"
    )
    (tmp_path / "bad.json").write_text('{"minimum": "x"}')

    def check(*arguments):
        with chdir(tmp_path):
            result = gramserve("check", *arguments, "--model", TEST_MODEL)
        return result.exit_code, result.output

    status, output = check("deployments:Tags", "--json")
    assert (status, json.loads(output)["notes"][0]["pointer"]) == (0, "/properties/tags/uniqueItems")
    for arguments, cause in [
        (["tags.yaml", "--strict"], "/uniqueItems (checked)"),
        (["tags.yaml", "--max-tokens", 3], "more than --max-tokens"),
        (["bad.json"], "at /minimum"),
        (["deployments:Other"], "no attribute 'Other'"),
        (["none.json"], "No such file"),
    ]:
        status, output = check(*arguments)
        assert (status, cause in output) == (1, True)


def test_a_yaml_schema_keeps_its_words(tmp_path):
    (tmp_path / "a.yaml").write_text("enum: [yes, NO, 12:30, true]")
    assert read_schema(str(tmp_path / "a.yaml")) == {"enum": ["yes", "NO", "12:30", True]}


def test_a_model_may_lie_outside_the_current_folder(tmp_path):
    (tmp_path / "kinds.py").write_text("Tags = list[str]")
    assert read_schema(f"{tmp_path}/kinds.py:Tags") == {"items": {"type": "string"}, "type": "array"}


def test_a_users_own_replicas_on_the_path_hides_none_of_ours(tmp_path):
    (tmp_path / "replicas").mkdir()
    (tmp_path / "replicas/__init__.py").touch()
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    assert b"batch" in subprocess.check_output([COMMAND, "--help"], env=os.environ | {"PYTHONPATH": path})
