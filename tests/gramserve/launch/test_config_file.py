from pathlib import Path

import pytest
from click import ClickException

from gramserve.command import main
from gramserve.command.launch.config_file import read_config_file

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/multi_gpu.yaml"])
def test_the_shipped_files_pass(name):
    assert read_config_file(ROOT / name).applications


def slipped(folder, right, wrong):
    (path := folder / "cluster.yaml").write_text((ROOT / "cluster.yaml").read_text().replace(right, wrong))
    return path


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("http_options:", "http_option:", "http_option: Unknown key. Did you mean `http_options`"),
        ("host:", "Host:", "http_options.Host: Unknown key. Did you mean `host`"),
        ("  host: 127.0.0.1\n  port: 8000", "  port: 8000\nhost: 127.0.0.1", "  host: Unknown key"),
        ("- name:", "- nam:", "applications.0.nam: Unknown key"),
        ("- id:", "- max_model_len: 1\n          id:", "applications.0.args.models.0.max_model_len: Input"),
        ("port: 8000", "port: eighty", "http_options.port: Input"),
        ("port: 8000", "port: [", "line"),
    ],
)
def test_a_slip_is_refused_by_name(tmp_path, right, wrong, cause):
    with pytest.raises(ClickException, match=cause):
        read_config_file(slipped(tmp_path, right, wrong))


@pytest.mark.parametrize("command", ["run", "deploy"])
def test_the_command_refuses_it_before_it_reaches_for_ray(tmp_path, monkeypatch, capsys, command):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr(f"ray.serve.scripts.{command}", None)
    monkeypatch.setattr("sys.argv", ["gramserve", command, str(slipped(tmp_path, "host:", "Host:"))])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "http_options.Host" in capsys.readouterr().err


def test_run_refuses_a_file_that_leaves_the_host_to_serve(tmp_path, monkeypatch, capsys):
    path = slipped(tmp_path, "  host: 127.0.0.1\n", "")
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("ray.serve.scripts.run", None)
    monkeypatch.setattr("sys.argv", ["gramserve", "run", "--address", "local", str(path)])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "'0.0.0.0' with no API key" in capsys.readouterr().err
