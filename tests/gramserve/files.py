"""Writes the inputs of jobs, and reads their outputs, in the working folder."""

import csv
import json
from pathlib import Path

import openpyxl
import pyarrow.parquet

LABEL = ["rows.jsonl", "--schema", "schema.json", "--prompt", "{text}"]


def write_rows(*rows, name="rows.jsonl"):
    """A row is a dict, or else its text."""
    Path(name).write_text(
        "".join(json.dumps(row if isinstance(row, dict) else {"text": row}) + "\n" for row in rows)
    )


def read_lines(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def read_table(name):
    if name.endswith(".parquet"):
        return pyarrow.parquet.read_table(name).to_pylist()
    if name.endswith(".xlsx"):
        header, *rows = openpyxl.load_workbook(name).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
