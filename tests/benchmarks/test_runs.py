"""The benchmarks that need neither an engine nor a server."""

import ast
import gzip
import json
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks import adapters, agreement, batch, large_schemas, long_prompts, tools
from benchmarks.conformance import __main__ as conformance
from benchmarks.endings import __main__ as endings
from benchmarks.endings import cost
from tests.benchmarks.runs import printed_rows, write_workload
from tests.conftest import TEST_MODEL
from tests.replicas.families import save_family


@pytest.fixture
def suite(tmp_path):
    def group(schema, **instances):
        tests = [{"valid": name == "valid", "data": data} for name, data in instances.items()]
        return json.dumps({"id": "group", "schema": schema, "tests": tests})

    groups = [
        group({"multipleOf": 2.5}, valid=5, invalid=6),
        group({"type": "string"}, invalid="mislabelled"),
        group({"type": "string"}, valid=0),
        group({"$ref": "#/nowhere"}, valid=0),
    ]
    (tmp_path / "suite.gz").write_bytes(gzip.compress("\n".join(groups).encode()))
    return str(tmp_path / "suite.gz")


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    """Its few tokens make compilers start at once."""
    torch.manual_seed(0)
    folder = save_family("hermes", tmp_path_factory.mktemp("small"))
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    return f"--model={folder}"


def test_conformance_counts_each_outcome(suite, small_model, capsys):
    conformance.main([suite, small_model, "--compilers", "gramserve"])
    [row] = printed_rows(capsys)
    assert [row[name] for name in (*conformance.OUTCOMES, "use checks")] == list("111101")


def test_endings_judges_six_answers_for_each_schema(suite, small_model, capsys):
    endings.main([suite, small_model])
    [row] = printed_rows(capsys)
    assert [row[name] for name in ("accepted", "refused", "answers", "invalid")] == ["3", "1", "18", "0"]


def test_tools_times_a_call_of_each_tool(tmp_path, small_model, capsys):
    rows = [
        {"id": name, "schema": {}, "tests": [{"valid": True, "data": {"a": 1}}]} for name in ("t1", "t2", "x")
    ]
    (tmp_path / "suite.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    tools.main([str(tmp_path / "suite.gz"), small_model, "--prefix", "t"])
    [row] = printed_rows(capsys)
    assert row["tools"] == "2"
    assert int(row["masks"]) > 40


def test_the_cost_of_endings(monkeypatch, capsys):
    monkeypatch.setattr(cost, "LENGTHS", (60,))
    monkeypatch.setattr(cost, "REPEATS", 1)
    cost.main([])
    assert [row["limit"] for row in printed_rows(capsys) if float(row["mean us"])] == [
        "no rule",
        "far",
        "near",
    ]


def test_large_schemas(monkeypatch, small_model, capsys):
    small = {name: (make, (3,)) for name, (make, _) in large_schemas.SCHEMAS.items()}
    monkeypatch.setattr(large_schemas, "SCHEMAS", small)
    large_schemas.main([small_model])
    assert [row["schema"] for row in printed_rows(capsys)] == [f"3 {name}" for name in small]


def test_long_prompts_are_a_workload(capsys):
    long_prompts.main(["100", "--tokenizer", TEST_MODEL])
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len({row["messages"][0]["content"] for row in rows}) == 8


def test_agreement_compares_each_token(small_model, tmp_path, capsys):
    agreement.main([write_workload(tmp_path, [("Say seven.", {})]), small_model])
    eight, four = printed_rows(capsys)
    assert 100 >= float(eight["all %"]) >= float(four["all %"]) > 50


def test_adapters_are_timed_beside_the_base(small_model, capsys):
    adapters.main([small_model, "--prompt-tokens=4", "--rounds=1"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[-3:]] == ["base", "q", "every"]


async def test_batch_measures_the_command(monkeypatch, capsys):
    monkeypatch.setattr(batch, "SIZES", (3,))
    await batch.main()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[-3:]] == list(batch.KINDS)


def test_every_benchmark_is_run_by_a_test(pytestconfig):
    """But for the soak runs, which `make soak` has."""
    root, run = pytestconfig.rootpath, set()
    for text in map(Path.read_text, Path(__file__).parent.glob("test_*.py")):
        for node in (each for each in ast.parse(text).body if isinstance(each, ast.ImportFrom)):
            run |= {f"{node.module}.{a.name}" for a in node.names if f"{a.asname or a.name}.main(" in text}
    programs = (path for path in root.glob("benchmarks/**/*.py") if '== "__main__"' in path.read_text())
    names = {".".join(path.relative_to(root).with_suffix("").parts) for path in programs}
    assert names - run == {"benchmarks.soak.__main__"}
