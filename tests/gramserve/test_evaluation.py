"""`gramserve eval`, and the calibration that it saves, with a model whose chances are known."""

import csv
import json
import random
import shutil
from pathlib import Path

import openpyxl
import pytest

from gramserve import CalibrationError, Client, GramserveError
from tests.gramserve.files import LABEL, read_lines, read_table, write_rows

SCHEMA = {"properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
EVAL = [*LABEL, "--expected", "label"]
SAMPLES = Path(__file__).with_name("calibration_samples")


def overconfident(words):
    """The right value is the row's number. A third of the values are doubtful, and half of those wrong."""
    number, value, fields = int(words.split()[-1]), {}, []
    for key in "ab":
        chance = random.Random(f"{number}{key}")
        is_doubtful = chance.random() < 1 / 3
        value[key] = -1 if is_doubtful and chance.random() < 0.5 else number
        fields.append(
            {"pointer": f"/{key}", "confidence": chance.uniform(0.8, 0.9) + 0.1 * (not is_doubtful)}
        )
    return value, fields


def write_labelled(count):
    write_rows(*({"text": f"Row {n}", "label": {"a": n, "b": n}} for n in range(count)))


@pytest.fixture(autouse=True)
def model(echo, folder):
    Path("schema.json").write_text(json.dumps(SCHEMA))
    echo.script = overconfident


@pytest.fixture
def calibration():
    return str(shutil.copy(SAMPLES / "1.json", "calibration.json"))


def test_the_report_has_each_field_the_worst_errors_and_a_chart(run):
    write_labelled(40)
    right = [overconfident(f"Row {n}")[0] for n in range(40)]
    lines = [" ".join(line.split()) for line in run("eval", *EVAL).output.splitlines()]
    shares = {
        "a": sum(each["a"] >= 0 for each in right) / 40,
        "whole rows": sum(min(each.values()) >= 0 for each in right) / 40,
    }
    assert all(
        any(line.startswith(f"{name} {share:.1%} (") for line in lines) for name, share in shares.items()
    )
    assert {"answer -1", "source none", "50% 0.0%"} <= {*lines}


def test_models_and_prompts_stand_side_by_side_and_are_not_asked_twice(echo, run):
    write_labelled(5)
    arguments = [*EVAL, "--prompt", "Read {text}", "--model", "echo", "--model", "other", "-o", "runs.csv"]
    output = run("eval", *arguments).output
    assert "gain" in output and "of other, prompt 2" in output
    assert (run("eval", *arguments).exit_code, len(echo.asked), len(read_table("runs-4.csv"))) == (0, 20, 5)


def test_a_calibration_keeps_its_promise_on_new_rows(run):
    write_labelled(150)
    assert run("eval", *EVAL, "--max-error", "0.05", "--save", "made.json").exit_code == 0
    write_rows(*(f"Row {n}" for n in range(1000, 1300)))
    run("batch", *LABEL, "-o", "out.jsonl", "--calibration", "made.json")
    fields = [
        (each, row["answer"][each["pointer"][1:]] >= 0) for row in read_lines() for each in row["fields"]
    ]
    passed = [is_right for each, is_right in fields if not each["review"]]
    assert len(passed) > 0.5 * len(fields) and sum(passed) >= 0.95 * len(passed)
    assert sum(each["probability"] for each, _ in fields) == pytest.approx(
        sum(each for _, each in fields), rel=0.1
    )


def test_too_few_labels_save_nothing_and_say_how_many_are_needed(run):
    write_labelled(12)
    result = run("eval", *EVAL, "--max-error", "0.05", "--save", "made.json")
    assert (result.exit_code, "labelled rows" in result.output, Path("made.json").exists()) == (
        1,
        True,
        False,
    )


def test_a_stored_calibration_fills_the_review_column(run, calibration):
    write_labelled(20)
    run("batch", *LABEL, "-o", "out.csv", "--calibration", calibration)
    for row in read_table("out.csv"):
        flagged = [key for key in "ab" if float(row[f"confidence.{key}"]) < 0.85]
        assert {*flagged} <= {*row["review"].split(", ")} and 0 < float(row["probability.a"]) <= 1


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--prompt", "{text}?"], "another prompt"),
        (["--system", "Be brief."], "another system"),
        (["--model", "other"], "another model:"),
        (["--schema", "reordered.json"], "another schema"),
        (["--calibration", "schema.json"], "is no calibration"),
        ([], "another model revision"),
    ],
)
def test_a_calibration_for_anything_else_is_refused(echo, run, calibration, more, cause):
    write_labelled(1)
    Path("reordered.json").write_text(
        json.dumps({"properties": dict(reversed(SCHEMA["properties"].items()))})
    )
    echo.revision = "pushed"
    result = run("batch", *LABEL, "-o", "out.csv", "--calibration", calibration, *more)
    assert (result.exit_code, cause in result.output, echo.asked) == (1, True, [])


def test_the_client_gives_what_batch_gives(echo, run, calibration):
    write_labelled(3)
    run("batch", *LABEL, "-o", "out.jsonl", "--calibration", calibration)
    client = Client(url=echo.url)
    *answers, empty = client.map(["Row 0", {"text": "Row 1"}, "Row 2", " "], SCHEMA, calibration=calibration)
    assert [[*each.fields.values()] for each in answers] == [row["fields"] for row in read_lines()]
    assert isinstance(empty, GramserveError)
    for given, kind in (([{"role": "user", "content": "Row 0"}], SCHEMA), ("Row 0", {"type": "object"})):
        with pytest.raises(CalibrationError):
            client.map([given], kind, calibration=calibration)
    with pytest.raises(TypeError, match="top_k"):
        client.parse("Row 0", SCHEMA, calibration=calibration, top_k=2)
    echo.revision = "pushed"
    with pytest.raises(CalibrationError, match="revision"):
        client.parse("Row 0", SCHEMA, calibration=calibration)


def test_examples_come_before_the_row_and_are_not_judged(echo, run):
    write_labelled(3)
    Path("examples.csv").write_text('text,label.b,label.a\nRow 0,"1,000",\n')
    output = run(
        "eval", *EVAL, "--examples", "examples.csv", "--system", "Count.", "--concurrency", "1"
    ).output
    assert "also examples are left out: 1" in output and echo.asked == ["Row 1", "Row 2"]
    assert [each["content"] for each in echo.body["messages"]] == ["Count.", "Row 0", '{"b": 1000}', "Row 2"]
    assert echo.body["source_spans"] == [{"message": 3, "start": 0, "end": 5}]
    Path("examples.csv").write_text("text,a\nRow 0,1.5\n")
    assert (
        "does not fit the schema"
        in run("batch", *LABEL, "-o", "out.csv", "--examples", "examples.csv").output
    )


def test_a_corrected_workbook_is_labels(run):
    write_rows(*({"status": f"Row {n}"} for n in range(4)))
    arguments = ["--schema", "schema.json", "--prompt", "{status}"]
    run("batch", "rows.jsonl", *arguments, "-o", "out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    book.active.cell(2, [cell.value for cell in book.active[1]].index("answer.b") + 1, 77)
    book.save("reviewed.xlsx")
    output = " ".join(run("eval", "reviewed.xlsx", *arguments).output.split())
    assert "all fields 87.5%" in output and "label 77" in output


def test_so_is_an_exploded_table_that_was_sorted_and_lost_a_row(echo, run):
    Path("schema.json").write_text(
        '{"properties": {"shop": {}, "items": {"items": {"properties": {"n": {"type": "number"}}}}}}'
    )
    echo.script = lambda words: ({"shop": words, "items": [{"n": 1}, {"n": 2}]}, [])
    write_rows("too long", "=a", "b")
    run("batch", *LABEL, "-o", "out.csv", "--explode", "/items")
    rows = sorted(read_table("out.csv"), key=lambda row: row["item"])[:-1]
    with open("reviewed.csv", "w", newline="") as file:
        (writer := csv.DictWriter(file, rows[0], delimiter=";")).writeheader()
        writer.writerows(rows)
    output = " ".join(run("eval", "reviewed.csv", *LABEL[1:]).output.split())
    assert "in 2 rows" in output and "shop 100.0%" in output and "items[].n 75.0%" in output
