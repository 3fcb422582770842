"""Runs the examples in the README and the docs. In a console's output, `...` stands for any text."""

import os
import re
import subprocess

import pytest

from tests.conftest import TEST_MODEL
from tests.docs.pages import ROOT, blocks, pages_with
from tests.e2e.server import API_KEY, COMMAND


def for_this_server(example, server):
    example = example.replace("http://127.0.0.1:8000", server.url).replace('"unused"', f'"{API_KEY}"')
    example = example.replace('"HuggingFaceTB/SmolVLM-256M-Instruct"', '"eyes"')
    return re.sub(f'"(ibm-granite/granite-4.0-350m|{TEST_MODEL})"', '"smol"', example)


@pytest.mark.parametrize(
    "page", sorted({*pages_with("python")} - {"docs/guides/clients.md"})
)  # which has its own test
def test_python_examples_run(server, handle, monkeypatch, page):
    monkeypatch.setenv("GRAMSERVE_API_KEY", API_KEY)
    for example in blocks(page, "python"):
        has_joined = for_this_server(example, server).replace('ray.init(address="auto")', "")
        exec(has_joined, {"__name__": __name__})


@pytest.mark.parametrize("page", pages_with("console"))
def test_consoles_show_what_their_commands_print(server, tmp_path, page):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".curlrc").write_text(f'header = "Authorization: Bearer {API_KEY}"')
    path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "GRAMSERVE_API_KEY": API_KEY, "CURL_HOME": str(tmp_path)}
    text = for_this_server("".join(blocks(page, "console")), server)
    steps = re.findall(r"^\$ (.*\n(?:    .*\n)*)((?:[^$].*\n)*)", text, re.MULTILINE)
    assert len(steps) == text.count("$ ")
    for command, shown in steps:
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ran = subprocess.run(command, shell=True, cwd=tmp_path, env=env, check=False, **output)
        pattern = ".*".join(map(re.escape, shown.strip().split("...")))
        assert ran.returncode == 0 and re.fullmatch(pattern, ran.stdout.strip(), re.DOTALL), (
            command,
            ran.stdout,
        )


def test_the_grammars_compile(http):
    bodies = [{"grammar": each} for each in blocks("docs/reference/grammars.md", "text")]
    bodies += [
        {"structured_outputs": {"structural_tag": each}}
        for each in blocks("docs/reference/grammars.md", "json")
    ]
    assert [http.post("/v1/constraints/check", json=body).status_code for body in bodies] == [200] * 3
