"""Files as people save them give the rows of the clean one, or a message that names the cause."""

import base64
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from gramserve.batch.errors import BatchError
from gramserve.batch.inputs import Source
from gramserve.batch.scans import UnreadableError
from gramserve.batch.template import Template

ROWS = [{"ref": "007", "text": 'Crème, "brûlée"; hot'}, {"ref": "2", "text": "Two\nlines"}]
CLEAN = 'ref,text\n007,"Crème, ""brûlée""; hot"\n2,"Two\nlines"\n'
SEMICOLONS = 'ref;text\n007;"Crème, ""brûlée""; hot"\n2;"Two\nlines"\n'


@pytest.fixture
def read(tmp_path):
    def rows(content, name="a.csv", wanted=("ref", "text"), encoding="utf-8"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [row.problem or row.values for row in Source(tmp_path / name, encoding).rows(wanted)]

    return rows


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace('"\n', '"\r\n').rstrip(),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("ref,", "ref\t").replace(',"', '\t"'),
        "Reviews, May 2026;\n;\n\n" + SEMICOLONS + ";\n\n",
        "Text\n" + CLEAN,
        CLEAN.replace("ref,text", "REF , Text\xa0").replace(',"', ', "'),
        CLEAN.replace("\n2,", "\n , \nref,text\n2,"),
        CLEAN.replace('"\n', '",,\n'),
    ],
)
def test_spreadsheets(read, content):
    assert read(content) == ROWS


def test_one_column_may_hold_any_separator(read):
    assert read("text\na, b\nc; d\n", wanted=["text"]) == [{"text": "a, b"}, {"text": "c; d"}]
    assert read('text\n"a, b"\nc\n', wanted=["text"]) == [{"text": "a, b"}, {"text": "c"}]


def test_json_lines_parquet_and_a_named_encoding(read, tmp_path):
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, [*ROWS, {"ref": 3}]))
    assert read(lines, "a.jsonl") == [*ROWS, "The row has no 'text'."]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert read((tmp_path / "a.parquet").read_bytes(), "b.parquet") == ROWS
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == ROWS


def test_a_folder_has_a_row_for_each_file_that_is_not_hidden(tmp_path):
    (tmp_path / "more").mkdir()
    for name, content in {"b.txt": b"B", "more/a.md": b"A", ".DS_Store": b"", "c.bin": b"\xff"}.items():
        (tmp_path / name).write_bytes(content)
    rows = [
        (*row.values.values(), bool(row.problem)) for row in Source(tmp_path, "utf-8").rows(["file", "text"])
    ]
    assert rows == [("b.txt", "B", False), ("c.bin", "", True), ("more/a.md", "A", False)]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (CLEAN.encode("cp1252"), "a.csv", "--encoding"),
        ("ref,txt\n1,a\n", "a.csv", "no column 'text'.*'ref', 'txt'"),
        ("ref,text,text\n1,a,b\n", "a.csv", "2 columns are named 'text'"),
        ("ref,text\n1,a\n2,b, c\n3,d\n", "a.csv", "line 3.*quotes"),
        ('ref,text\n1,a\n2,"b\n3,c\n', "a.csv", "line 3"),
        ('{"ref": 1, "text": ""}\n{"ref"\n', "a.jsonl", "Line 2"),
        ('{"ref": 1}\n', "a.jsonl", "no column 'text'"),
        ("PK", "a.xlsx", "as CSV"),
        ("text", "a.parquet", "as Parquet"),
    ],
)
def test_a_refusal_names_its_cause(read, content, name, cause):
    with pytest.raises(BatchError, match=cause):
        read(content, name)


def test_a_template_keeps_json_and_reads_no_place_in_a_value():
    template = Template('{First name} {{ tags }}: answer like {"a": {"b": 1}} or {}. {note}')
    filled = template.filled({"First name": "{tags}\\1", "tags": ["é", True], "note": None})
    assert filled == '{tags}\\1 ["é", true]: answer like {"a": {"b": 1}} or {}. '
    with pytest.raises(BatchError, match="same answer"):
        Template("No place.")


def test_images_and_the_pages_of_a_pdf_are_shown_before_a_prompt_that_gives_them_no_place(tmp_path):
    pages = [Image.new("RGB", (72, 144), colour) for colour in ("red", "blue")]
    pages[0].save(tmp_path / "a.PNG")
    pages[0].save(tmp_path / "b.pdf", save_all=True, append_images=pages[1:])
    (tmp_path / "c.pdf").write_text("No PDF.")
    template = Template("What is it?", "text")
    image, pdf, broken = (row.values for row in Source(tmp_path, "utf-8").rows(template.columns))

    def shown(values):
        *parts, text = template.filled(values)
        assert text == {"type": "text", "text": "\nWhat is it?"}
        files = (base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in parts)
        return [
            (each.width, each.getpixel((9, 9))[2] > 200) for each in map(Image.open, map(io.BytesIO, files))
        ]

    assert (shown(image), shown(pdf)) == ([(72, False)], [(150, False), (150, True)])
    with pytest.raises(UnreadableError, match="PDF cannot be read"):
        shown(broken)
