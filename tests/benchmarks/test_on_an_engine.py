"""The benchmarks of the bare engine, on the small real model. They share one, as a start is slow."""

import gzip
import json
from contextlib import nullcontext

import pytest

from benchmarks import engine, rounding
from benchmarks.bare import bare_engine
from benchmarks.documents import __main__ as documents
from benchmarks.trust import calls, costs
from replicas.settings import EngineSettings
from tests.benchmarks.runs import printed_rows, write_workload
from tests.conftest import TEST_MODEL


@pytest.fixture(scope="module", autouse=True)
def shared_engine():
    with (
        bare_engine(EngineSettings(TEST_MODEL, documents.CONTEXT, quantization="int8")) as shared,
        pytest.MonkeyPatch.context() as patch,
    ):
        for module in (engine, documents, costs, calls, rounding):
            patch.setattr(module, "bare_engine", lambda _: nullcontext(shared))
        yield


def test_engine_counts_each_outcome(tmp_path, capsys):
    schemas = [
        {"const": 7},
        {"type": "string", "minLength": 200},
        {"const": "far too long " * 9},
        {"$ref": "#/a"},
    ]
    workload = write_workload(tmp_path, [("Say seven.", schema) for schema in schemas])
    engine.main([workload, "--concurrency", "2", "--max-tokens", "12"])
    [row] = printed_rows(capsys)
    assert [row[name] for name in ("valid", "closed", "refused", "invalid", "5xx")] == list("11200")


def test_engine_gives_a_ratio_for_each_optimisation_that_is_named(tmp_path, capsys):
    workload = write_workload(tmp_path, [("Say seven.", {"const": 7})])
    engine.main([workload, "-n", "2", "--without", "fusion", "jump_forward"])
    [row] = printed_rows(capsys)
    assert list(row) == ["run", "seconds", "without fusion", "without jump_forward"]


def test_documents_compares_one_run_with_another(tmp_path, capsys):
    flags = ["--model", TEST_MODEL, "--every", "45", "--max-tokens", "96"]
    documents.main([*flags, "--output", str(tmp_path / "first")])
    [first, _] = printed_rows(capsys)
    documents.main([*flags, "--unconstrained", "--max-tokens", "1", "--against", str(tmp_path / "first")])
    [second, _] = printed_rows(capsys)
    assert (first["parse"], second["parse"], second["won"]) == ("1", "0", "0")
    assert int(second["lost"]) == round(int(first["fields"]) * float(first["fields right %"]) / 100) > 0


def test_rounding_answers_each_receipt_twice(tmp_path, capsys):
    expected = {"company": "Tern Hardware", "date": "02/03/26", "address": "4 Quay Road", "total": 7.5}
    row = {"id": "a", "text": "Tern Hardware\n4 Quay Road\n02/03/26\nTotal 7.50", "expected": expected}
    (tmp_path / "receipts.gz").write_bytes(gzip.compress(json.dumps(row).encode()))
    rounding.main([str(tmp_path / "receipts.gz"), "--model", TEST_MODEL, "--max-tokens", "64"])
    *_, total = printed_rows(capsys)
    assert (total["count"], total["differ"]) == ("4", "0")  # here one engine stands for both
    assert float(total["none %"]) > 0


def test_rounding_counts_the_fields_that_only_one_has_right():
    expected = {"company": "Tern & Co.", "date": "02/03/26", "address": "14, Quay Road, Leith", "total": 7.5}
    none = {"company": "TERN CO", "date": "2026-03-02", "address": "14 Quay Roed Leith", "total": 75}
    int8 = {"company": "Tern", "date": "2026-02-03", "address": "Quay Road", "total": 7.5}
    row = rounding.compared([{"expected": expected, "none": none, "int8": int8}], list(expected), "int8")
    assert [row[name] for name in ("none %", "int8 %", "only none", "only int8")] == [75, 25, 3, 1]
    pairs = [{"expected": expected, "none": none, "int8": each} for each in (int8, none) * 2]
    assert rounding.compared(pairs, list(expected), "int8")["95% margin of the gap"] == pytest.approx(24.5)


def test_calls_are_judged_with_masks_and_without(tmp_path, capsys):
    parameters = {
        "type": "dict",
        "properties": {"n": {"type": "float", "const": 7}, "unit": {"const": "kg"}},
        "required": ["n"],
    }
    case = {
        "question": [[{"role": "user", "content": "Weigh it."}]],
        "function": [{"name": "weigh", "parameters": parameters}],
        "ground_truth": [{"weigh": {"n": [7], "unit": ["KG", ""]}}],
    }
    (file := tmp_path / "calls.gz").write_bytes(gzip.compress(f"{json.dumps(case)}\n".encode() * 2))
    calls.main([str(file), "--model", TEST_MODEL])
    assert [(row["run"], row["calls right"]) for row in printed_rows(capsys)] == [
        ("gramserve", "1.000"),
        ("no constraint", "0.000"),
    ]


def test_costs_runs_each_variant(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(costs, "_INDEXED_CHARACTERS", (100,))
    costs.main([write_workload(tmp_path, [("Say seven.", {"const": 7})]), "--model", TEST_MODEL])
    assert {row["request"]: row["fields right"] for row in printed_rows(capsys)} == dict.fromkeys(
        ("plain", "fields", "quotes"), "1.000"
    )
