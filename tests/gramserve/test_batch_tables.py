"""Flat tables, in each format."""

import datetime
import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from gramserve.batch.spreadsheets import escape_formula, unescape_formula
from tests.gramserve.files import LABEL, read_lines, read_table, write_rows

TEXT = {"type": "string"}
ORDER = {
    "properties": {
        "buyer": {"anyOf": [{"$ref": "#/$defs/buyer"}, {"type": "null"}]},
        "items": {"type": "array", "items": {"properties": {"part": TEXT, "price": {"type": "number"}}}},
    },
    "$defs": {"buyer": {"properties": {"name": TEXT, "city": TEXT}}},
}
FORMATS = ["out.csv", "out.parquet", "out.xlsx"]


def order(words):
    if words == "none":
        return {"buyer": None, "items": []}, [
            {"pointer": "/buyer", "confidence": 0.3},
            {"pointer": "/items", "confidence": 1},
        ]
    confidences = {
        "/buyer/name": 0.9,
        "/buyer/city": 0.8,
        "/items/0/part": 0.7,
        "/items/0/price": 0.4,
        "/items/1/part": 0.6,
        "/items/-": 0.95,
    }
    fields = [{"pointer": pointer, "confidence": each} for pointer, each in confidences.items()]
    fields[0]["source"] = {"text": "OLA", "page": 2}
    return {"buyer": {"name": "Ola"}, "items": [{"part": "nut", "price": 1.5}, {"part": "bolt"}]}, fields


@pytest.fixture
def orders(echo, batch):
    Path("schema.json").write_text(json.dumps(ORDER))
    write_rows({"text": "two", "status": "open"}, {"text": "none"}, {"text": "too long"})
    echo.script = order
    return batch


def shown(name, *columns):
    return [
        tuple("" if row[each] is None else str(row[each]) for each in columns) for row in read_table(name)
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_each_field_has_its_value_confidence_source_and_page(orders, name):
    orders(*LABEL, "-o", name)
    assert shown(name, "row", "text", "input.status", "status", "review") == [
        ("1", "two", "open", "satisfied", "items"),
        ("2", "none", "", "satisfied", "buyer.name, buyer.city"),
        ("3", "too long", "", "error", "all"),
    ]
    aspects = (f"{each}.buyer.name" for each in ("answer", "confidence", "source", "page"))
    assert shown(name, *aspects, "confidence.items")[0] == ("Ola", "0.9", "OLA", "2", "0.4")
    assert json.loads(read_table(name)[0]["answer"]) == order("two")[0]


@pytest.mark.parametrize("name", FORMATS)
def test_an_exploded_list_has_a_row_for_each_item(orders, name):
    orders(*LABEL, "-o", name, "--explode", "/items")
    columns = (
        "id",
        "item",
        "answer.buyer.name",
        "answer.items[].part",
        "answer.items[].price",
        "confidence.items",
        "review",
    )
    assert shown(name, *columns)[:2] == [
        ("1", "0", "Ola", "nut", "1.5", "0.95", "items[].price"),
        ("1", "1", "Ola", "bolt", "", "0.95", ""),
    ]
    assert shown(name, "id", "item", "answer.items[].part")[2:] == [("2", "", ""), ("3", "", "")]


def test_json_lines_explode_too_and_only_a_list_does(orders):
    orders(*LABEL, "-o", "out.jsonl", "--explode", "items")
    assert [(row["item"], row["answer"]["items"]) for row in read_lines()[1:3]] == [
        (1, {"part": "bolt"}),
        (None, []),
    ]
    assert "Its lists are: /items." in orders(*LABEL, "-o", "more.csv", "--explode", "/buyer").output


@pytest.mark.parametrize("name", FORMATS)
def test_no_digit_is_lost(echo, batch, name):
    write_rows("a")
    for number in ("9400111899223197428490", "0.12345678901234567890123"):
        echo.content = f'{{"said": {number}}}'
        batch(*LABEL, "-o", name)
        assert shown(name, "answer.said") == [(number,)]
        Path(name).unlink()


def test_parquet_keeps_the_inputs_types(batch):
    columns = {
        "text": ["a", "b"],
        "day": [datetime.date(2025, 1, 2), None],
        "tags": [[], [1]],
        "raw": [b"\xff", b""],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "rows.parquet")
    batch("rows.parquet", *LABEL[1:], "-o", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet").select([*columns]).to_pydict() == columns


def test_a_workbook_holds_text_as_text(batch):
    write_rows("=1+1", "bell\a_x0041_", "#N/A", "😀" * 20_000)
    batch(*LABEL, "-o", "out.xlsx")
    cells = [row[2] for row in openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2)]
    assert {cell.data_type for cell in cells} == {"s"} and len(
        cells[3].value.encode("utf-16-le")
    ) <= 2 * 32_767
    batch("out.xlsx", *LABEL[1:], "-o", "out.jsonl")
    *whole, cut = read_lines()
    assert [row["answer"]["said"] for row in whole] == ["=1+1", "bell\a_x0041_", "#N/A"]
    assert "only the start" in cut["error"]


@pytest.mark.parametrize(
    "text", ["=SUM(A1)", " =1", "\t@a", "-2+3", "+1-555-0100", "-cmd|' /C calc'!A0", "'=1"]
)
def test_what_a_spreadsheet_would_run_is_guarded(text):
    assert (escape_formula(text), unescape_formula(escape_formula(text))) == (f"'{text}", text)


@pytest.mark.parametrize(
    "text", ["-5", "-1,250.50", "-1e-3", "+44 20 7946 0958", "+1 (555) 0100", "-", "'tis", "'-5", "a=b"]
)
def test_nothing_else_is(text):
    assert escape_formula(text) == unescape_formula(text) == text


def test_a_csv_file_is_guarded_and_reads_back(batch):
    write_rows({"ref": "-5", "text": "=1"})
    batch(*LABEL, "-o", "out.csv", "--id", "ref")
    assert shown("out.csv", "id", "text", "answer.said") == [("-5", "'=1", "'=1")]
    batch("out.csv", *LABEL[1:], "-o", "out.jsonl")
    assert read_lines()[0]["answer"] == {"said": "=1"}
