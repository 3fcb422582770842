"""Files as people save them give the rows of the clean one, or a message that names the cause."""

import base64
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.source import Source
from gramserve.batch.prompt import Prompt

ROWS = [{"ref": "007", "text": 'Crème, "brûlée"; hot'}, {"ref": "2", "text": "Two\nlines"}]
CLEAN = 'ref,text\n007,"Crème, ""brûlée""; hot"\n2,"Two\nlines"\n'
SEMICOLONS = 'ref;text\n007;"Crème, ""brûlée""; hot"\n2;"Two\nlines"\n'


def prompt_of(template, values):
    return template.chat_fields(values)["messages"][0]["content"]


def has_no_column(_):
    return False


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


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (",text\n0,a\n1,Text\n2,b\n", ["a", "Text", "b"]),  # pandas' index has no name
        ("text\na\nb; text; c\nd\n", ["a", "b; text; c", "d"]),
        ("text\n" + "a\n" * 300 + "b, c\n", ["a"] * 300 + ["b, c"]),
        ("Text,Printer faults,\nref,text,more\n1,a,b\n", ["a"]),
        ("kind,text\ntext,a\ntext,b\nimage,c\n", ["a", "b", "c"]),
        (
            'ref\ttext\n1\t"Best\n2\t"Good" is kind\n3\t"a ""b"""\n4\t12"\n',
            ['"Best', '"Good" is kind', 'a "b"', '12"'],
        ),
    ],
)
def test_no_row_is_lost_to_a_value_that_looks_like_a_header_or_a_quote(read, content, texts):
    assert read(content, wanted=["text"]) == [{"text": text} for text in texts]


def test_a_title_that_could_be_the_header_is_refused(read):
    with pytest.raises(BatchError, match="Rows 1 and 2"):
        read("Text,Q3\nref,text\n1,a\n", wanted=["text"])


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    (tmp_path / "_SUCCESS").touch()
    for number, text in enumerate(["é".encode(), b"\xff"]):
        pyarrow.parquet.write_table(pyarrow.table({"text": [text]}), tmp_path / f"part-{number}.parquet")
    good, bad = Source(tmp_path, "utf-8").rows(["text"])
    assert (good.values, "not UTF-8" in bad.problem) == ({"text": "é"}, True)


def test_a_partitioned_table_has_its_partitions_and_no_unfinished_part(tmp_path):
    for folder in ("shop=007/city=A%20B", "shop=12/city=C", "_temporary/0"):
        (tmp_path / folder).mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.table({"text": ["a"]}), tmp_path / folder / "part-0.parquet")
    rows = Source(tmp_path, "utf-8").rows(["shop", "city"])
    assert [tuple(row.values.values()) for row in rows] == [("007", "A B"), ("12", "C")]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log/0.json").touch()
    with pytest.raises(BatchError, match="a Delta table"):
        list(Source(tmp_path, "utf-8").rows(["text"]))


def test_a_workbook_and_a_json_array(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the reviews"])
    sheet = book.create_sheet("Reviews")
    for row in (["May 2026"], [], ["Ref", "Text"], [7, ROWS[0]["text"]], [], ["2", ROWS[1]["text"]]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(file := tmp_path / "book.xlsx")
    assert read(file.read_bytes(), "a.xlsx") == read(json.dumps(ROWS, indent=1), "a.json") == ROWS
    assert [(row.number, row.ordinal) for row in Source(file, "utf-8").rows(["text"])] == [(4, 1), (6, 3)]
    book.copy_worksheet(sheet)
    book.save(file)
    with pytest.raises(BatchError, match="'Reviews' and 'Reviews Copy'"):
        read(file.read_bytes(), "a.xlsx")


def test_a_table_may_name_files_but_only_inside_their_folder(tmp_path):
    (files := tmp_path / "files").mkdir()
    (files / "a.txt").write_text("A")
    (tmp_path / "rows.csv").write_text("file\na.txt\n../rows.csv\ngone.txt\n")
    good, outside, gone = Source(tmp_path / "rows.csv", "utf-8", files).rows(["text"])
    assert (good.values["text"], "not inside" in outside.problem, "cannot be read" in gone.problem) == (
        "A",
        True,
        True,
    )


def test_links_to_folders_are_followed_but_not_in_a_circle(tmp_path):
    for name in ("input", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.txt").touch()
    (tmp_path / "input/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "input")
    assert [row.values for row in Source(tmp_path / "input", "utf-8").rows(["file"])] == [
        {"file": "linked/a.txt"}
    ]


def test_json_lines_parquet_and_a_named_encoding(read, tmp_path):
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, [*ROWS, {"ref": 3}]))
    assert read(lines, "a.jsonl") == [*ROWS, "The row has no 'text'."]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert read((tmp_path / "a.parquet").read_bytes(), "b.parquet") == ROWS
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == ROWS


def test_a_folder_has_a_row_for_each_file_that_is_not_hidden(tmp_path):
    (tmp_path / "more").mkdir()
    for name, content in {
        "b.txt": b"B",
        "more/a.md": b"A",
        ".DS_Store": b"",
        "c.bin": b"\xff",
        "d": b"\0",
    }.items():
        (tmp_path / name).write_bytes(content)
    rows = [
        (*row.values.values(), bool(row.problem)) for row in Source(tmp_path, "utf-8").rows(["file", "text"])
    ]
    assert rows == [("b.txt", "B", False), ("c.bin", "", True), ("d", "", True), ("more/a.md", "A", False)]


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
        ("PK", "a.xlsx", "as a workbook"),
        ("", "a.xls", "must be a"),
        ("ref,text,note\n1,a, b,\n2,c,\n", "a.csv", "line 2.*quotes"),
        ("ref,text,note\n1,a,b,\n2,c,\n", "a.csv", "line 2.*quotes"),
        ("ref,text,note\n1,a, b,\n2,c, d,\n", "a.csv", "line 2.*quotes"),
        ('[{"ref": 1, "text": ""}, 2]', "a.json", "Item 2"),
        ("text", "a.parquet", "as Parquet"),
    ],
)
def test_a_refusal_names_its_cause(read, content, name, cause):
    with pytest.raises(BatchError, match=cause):
        read(content, name)


def test_a_template_keeps_json_and_reads_no_place_in_a_value():
    template = Prompt.parse(
        '{First name} {{ tags }}: answer like {"a": {"b": 1}} or {}. {note}', has_no_column
    )
    filled = prompt_of(template, {"First name": "{tags}\\1", "tags": ["é", True], "note": None})
    assert filled == '{tags}\\1 ["é", true]: answer like {"a": {"b": 1}} or {}. '
    with pytest.raises(BatchError, match="same answer"):
        Prompt.parse("No place.", has_no_column)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", 'Q1: Why?,"City, State"\na,b\n'), ("a.jsonl", '{"Q1: Why?": "a", "City, State": "b"}')],
)
def test_a_columns_name_may_look_like_json(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    source = Source(tmp_path / name, "utf-8")
    template = Prompt.parse("{Q1: Why?} in {City, State}: {yes, no}", source.has_column)
    assert [prompt_of(template, row.values) for row in source.rows(template.columns)] == ["a in b: {yes, no}"]


def test_a_files_text_is_sent_though_the_prompt_names_only_the_file():
    assert (
        prompt_of(Prompt.parse("Sum {file}", has_no_column, "text"), {"file": "a", "text": "1 2"})
        == "1 2\nSum a"
    )
    assert prompt_of(Prompt.parse("Sum {Text}", has_no_column, "text"), {"Text": "1 2"}) == "Sum 1 2"


def test_a_file_is_shown_before_a_prompt_that_gives_it_no_place(tmp_path):
    (tmp_path / "a.PNG").write_bytes(b"picture")
    template = Prompt.parse("What is it?", has_no_column, "text")
    [row] = Source(tmp_path, "utf-8").rows(template.columns)
    file, text = prompt_of(template, row.values)
    assert (base64.b64decode(file["file"]["file_data"]), text["text"]) == (b"picture", "What is it?")


def test_only_the_rows_own_values_are_sources():
    fields = Prompt.parse("Like PO-1: {a}, {b}{c}.", has_no_column).chat_fields(
        {"a": "é", "b": None, "c": 12}
    )
    prompt = fields["messages"][0]["content"]
    assert [prompt[span["start"] : span["end"]] for span in fields["source_spans"]] == ["é", "12"]
