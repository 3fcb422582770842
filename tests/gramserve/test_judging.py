"""Labels are read, and compared with answers, as a person would."""

import datetime
import json

import pytest

from gramserve.batch.answers import Answer
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.rows import Row
from gramserve.batch.shapes import shape_of
from gramserve.evaluation.judging import Judge
from gramserve.evaluation.labels import read_labels

TEXT, NUMBER, DATE = {"type": "string"}, {"type": "number"}, {"type": "string", "format": "date"}
ITEMS = {"properties": {"items": {"items": {"properties": {"part": TEXT, "count": NUMBER}}}, "note": TEXT}}


def labels_of(schema, *rows, expected=None):
    rows = [Row(number, number, {}, cells) for number, cells in enumerate(rows, start=2)]
    return read_labels(rows, shape_of(schema), expected, ["text"])


def judged(schema, answer, *labels, pointers=(), loose=()):
    read = labels_of(schema, *({"label": each} for each in labels), expected="label")
    fields = [{"pointer": each} for each in pointers]
    return Judge(shape_of(schema), read, loose).judge(
        Answer("satisfied", json.dumps(answer), None, fields), read.rows[0].value
    )


@pytest.mark.parametrize(
    ("schema", "answer", "labels", "is_right"),
    [
        (TEXT, "Acme Co., Ltd.", [" ACME  CO LTD"], True),
        (TEXT, "O\u2019Neil", ["O'Neil"], True),
        (TEXT, "Acme", ["Acme Ltd"], False),
        (TEXT, "two years", ["2 years"], True),
        (TEXT, "2 days", ["2 years"], False),
        (TEXT, "$9.00", ["9"], True),
        (TEXT, "A12", ["B12"], False),
        (TEXT, "007", ["7"], False),
        (TEXT, "1.5", ["15"], False),
        (TEXT, "3 Feb 2025", ["2025-02-03"], True),
        (TEXT, "03/04/2025", ["04/03/2025"], False),
        (NUMBER, 1250.5, ["RM 1,250.50"], True),
        (NUMBER, 1250, ["1.250", "12,50"], True),
        (NUMBER, 1.25, ["1,250", "12.50"], False),
        (NUMBER, -4.5, ["(4.50)"], True),
        (NUMBER, 0, ["0.00"], True),
        (NUMBER, None, ["n/a"], True),
        (NUMBER, 15, ["15%"], True),
        (NUMBER, 60.3, [60.30], True),
        (DATE, "2019-01-12", ["12-01-19", "25/12/2018"], True),
        (DATE, "2019-12-01", ["12-01-19", "25/12/2018"], False),
        (DATE, "2019-12-01", ["12/01/19", "12/25/2018"], True),
        (DATE, "2010-12-25", ["20101225"], True),
        (DATE, "2025-03-04", [datetime.datetime(2025, 3, 4)], True),
        ({"type": "boolean"}, False, ["No"], True),
        ({"items": TEXT}, ["b", "a"], ["a; B"], True),
        ({"items": TEXT}, ["b", "a"], ["['a', 'b']"], True),
    ],
)
def test_values(schema, answer, labels, is_right):
    assert {
        each.is_right for each in judged({"properties": {"a": schema}}, {"a": answer}, *labels).verdicts
    } == {is_right}


@pytest.mark.parametrize(
    ("schema", "label", "cause"),
    [
        (DATE, "03/04/2025", "day or the month"),
        (DATE, "soon", "no date"),
        (NUMBER, "3 or 4", "no number"),
        (NUMBER, "#DIV/0!", "spreadsheet's error"),
        (ITEMS, "{", "no JSON"),
    ],
)
def test_a_label_that_cannot_be_read_is_named(schema, label, cause):
    with pytest.raises(BatchError, match=f"Row 2 .*{cause}"):
        labels_of({"properties": {"a": schema}}, {"a": label})


def test_a_loose_field_may_differ_slightly():
    schema, label = {"properties": {"a": TEXT}}, "27 Jalan Dedap 13, Taman Johor Jaya"
    verdicts = [
        judged(schema, {"a": answer}, label, loose=loose).verdicts[0].is_right
        for answer, loose in (
            (label.replace("D", "O"), [("a",)]),
            (label.replace("D", "O"), []),
            (label[:20], [("a",)]),
        )
    ]
    assert verdicts == [True, False, False]


def test_rows_match_in_any_order_and_a_missing_one_is_the_ends_error():
    nut, bolt, pin = ({"part": part, "count": count} for part, count in (("nut", 1), ("bolt", 2), ("pin", 3)))
    pointers = ["/items/0/part", "/items/0/count", "/items/1/part", "/items/1/count", "/items/-", "/note"]
    answer = {"items": [bolt | {"count": 9}, nut]}
    verdicts, entries = judged(
        ITEMS, answer, {"items": [nut, bolt, pin], "note": "Urgent"}, pointers=pointers
    )
    assert (sum(each.is_right for each in verdicts), len(verdicts)) == (3, 7)
    assert [each.entry["pointer"] for each in entries if each.errors] == [
        "/items/0/count",
        "/items/-",
        "/note",
    ]
    _, entries = judged(ITEMS, {"items": [bolt, nut]}, {"items": [nut, bolt]}, pointers=pointers)
    assert [(each.entry["pointer"], each.errors) for each in entries] == [
        (each, []) for each in pointers[:-1]
    ]


def test_a_column_for_each_field_and_a_blank_row():
    schema = {
        "properties": {"text": TEXT, "due_date": DATE, "buyer": {"properties": {"name": TEXT}}, "tax": NUMBER}
    }
    rows = [
        {"text": "a", "Due date": "25.12.2025", "buyer.name": ""},
        {"text": "b", "Due date": " ", "buyer.name": ""},
    ]
    labels = labels_of(schema, *rows)
    assert [each.value for each in labels.rows] == [{"due_date": "2025-12-25", "buyer": None}]
    assert labels.fields == {(), ("due_date",), ("buyer",), ("buyer", "name")}
