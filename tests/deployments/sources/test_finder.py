"""Where a value stands in a request, however it is written there."""

import json
import random

import pytest

from deployments.sources.field_writer import FieldWriter
from deployments.sources.finder import SourceFinder
from deployments.sources.passages import Passage
from replicas.confidence.leaves import json_leaves
from replicas.events import AssessedField


def found(text, value, is_number=False):
    source = SourceFinder([Passage(0, "user", text)]).find(value, is_number)
    assert source is None or source["text"] == text[source["start"] : source["end"]]
    return source and source["text"]


def entries(texts, answer):
    """`answer` is JSON, or a value."""
    fields = []
    for leaf in json_leaves(answer if isinstance(answer, str) else json.dumps(answer), 0, False):
        if leaf.kind in ("string", "number"):
            text = json.loads(leaf.as_json) if leaf.kind == "string" else leaf.as_json
            fields.append(AssessedField(leaf.pointer, None, text, leaf.kind == "number", 1, "model"))
    passages = [Passage(index, "user", text) for index, text in enumerate(texts)]
    return FieldWriter(passages, "\n".join(texts)).entries(fields)


def starts(text, answer):
    return [each["source"]["start"] for each in entries([text], answer)]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("mill\r\n    pond", "mill pond"),
        ("mill pond", "mill\n pond"),
        ("Ada\u00a0Okafor", "Ada Okafor"),
        ("sta\ufb00 \ufb01les", "staff files"),
        ("D\u2019Arcy \u201cDock\u201d", 'D\'Arcy "Dock"'),
        ("D'Arcy", "D\u2019Arcy"),
        ("inspec-\n  tion", "inspection"),
        ("inspec\u00ad\ntion", "inspection"),
        ("in\u00adspec\u200btion", "inspection"),
        ("non-\nbinding inspec-\ntion", "non-binding inspection"),
        ("AB\u2011\n1234", "AB-1234"),
        ("Rene\u0301e", "Ren\u00e9e"),
        ("Ren\u00e9e", "Rene\u0301e"),
        ("\u1112\u1161\u11ab", "한"),
        ("\uff21\uff22\uff11", "AB1"),
        ("東京\nタワー", "東京タワー"),
        ("ΟΔΟΣ İKİ", "οδος iki"),
        ("27,80", "27.80"),
    ],
)
def test_typography_and_layout_hide_no_string(written, value):
    assert found(f"\ufb02at  \u0130 ({written}) end", value) == written


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("Lyon-Turin", "Turin", "Turin"),
        ("Lyon-Turin", "Lyon-", "Lyon-"),
        ("Lyon Turin", "-Turin", None),
        ("a part", "apart", None),
        ("10\u00b2", "102", None),
        ("\ufb01n", "in", None),
        ("re-sign or resign", "resign", "resign"),
        ("a b", " ", None),
        ("", "a", None),
    ],
)
def test_a_string_is_whole_words(text, value, expected):
    assert found(text, value) == expected


@pytest.mark.parametrize(
    ("written", "values", "wrong"),
    [
        ("27,80", "27.8", "27 80 2780"),
        ("1.250,50", "1250.5", "1.25 1 250 50 250.5"),
        ("1,250.50", "1250.5", "1.25 250.5"),
        ("1.250", "1250 1.25", "250"),
        ("0,250", "0.25", "250"),
        ("1.250.000", "1250000", "1.25 1250"),
        ("12'480.50", "12480.5", "12 480.5"),
        ("12\u2019480.50", "12480.5", "12"),
        ("2 450,00", "2450", "245000"),
        ("2\u202f450,00", "2450", "2 450"),
        ("12,34,567.80", "1234567.8", "12.34"),
        (".75", "0.75", "75"),
        ("\u22124,5", "-4.5", "4.5"),
        ("-$4.50", "-4.5", "4.5"),
        ("4.50-", "-4.5", ""),
        ("($1,200)", "-1200", ""),
        ("4.50 CR", "-4.5", ""),
        ("2.5e-3", "0.0025", "2.5 3"),
        ("15%", "0.15", ""),
        ("1.5 million", "1500000 1.5e6", ""),
        ("Twenty-four", "24", "20 4"),
        ("\u0661\u0662\u066b\u0665", "12.5", "12"),
    ],
)
def test_a_number_stands_as_people_write_it(written, values, wrong):
    text = f"Sum: {written} due"
    assert {found(text, value, True) for value in values.split()} == {written}
    assert not any(found(text, value, True) for value in wrong.split())


@pytest.mark.parametrize(
    ("text", "values", "wrong"),
    [
        ("pages 10-20", "10 20", "-20 -10"),
        ("PO-4471", "4471", "-4471"),
        ("RM-0.02", "-0.02", ""),
        ("Fr. 12.\u2013", "12", "-12"),
        ("(12) and 15%", "12 15", ""),
        ("3 450,00", "3 450", ""),
        ("3\n450,00", "3 450", "3450"),
        ("nut,12,50", "12 50", ""),
        ("3.50,4.20,7", "3.5 4.2 7", "50.4"),
        ("25.12.2018", "25 12 2018", "25.12"),
        ("No.5 ....6.00", "5 6", "0.5 0.6"),
        ("9" * 5000, "", "9"),
    ],
)
def test_punctuation_is_not_always_part_of_a_number(text, values, wrong):
    assert all(found(text, value, True) for value in values.split())
    assert not any(found(text, value, True) for value in wrong.split())


@pytest.mark.parametrize(("value", "expected"), [("3.00", "3,00"), ("3.0", "3,00"), ("3", "3")])
def test_the_spelling_that_the_model_wrote_is_preferred(value, expected):
    for text in ("three or 3 rolls for 3,00 kr", "3,00 kr for three or 3 rolls"):
        assert found(text, value, True) == expected


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("25/12/2018", "2018-12-25"),
        ("03/04/2018", "2018-04-03 2018-03-04"),
        ("25.12.68", "2068-12-25 1968-12-25"),
        ("18-3-5", "2018-03-05"),
        ("2018/3/5", "2018-03-05"),
        ("20180305", "2018-03-05"),
        ("3 Feb 2025", "2025-02-03"),
        ("03-FEB-25", "2025-02-03"),
        ("03FEB2025", "2025-02-03"),
        ("Sept. 3rd,\n2025", "2025-09-03"),
        ("3 Septem-\nber\u00a02025", "2025-09-03"),
        ("18th day of April, 2001", "2001-04-18"),
        ("twenty-first day of May 2001", "2001-05-21"),
        ("3. März 2025", "2025-03-03"),
        ("1er aou\u0302t 2025", "2025-08-01"),
        ("3 de enero de 2025", "2025-01-03"),
        ("3 października 2025", "2025-10-03"),
        ("3 μαρτιου 2025".upper(), "2025-03-03"),
        ("3. marraskuuta 2025", "2025-11-03"),
        ("2025. március 3.", "2025-03-03"),
        ("2025年3月4日", "2025-03-04"),
        ("March 3\u20135, 2025", "2025-03-03 2025-03-05"),
        ("4 March 2027 at 9:30 pm", "2027-03-04T21:30:00Z"),
    ],
)
def test_a_date_stands_as_people_write_it(written, values):
    assert {found(f"On the {written} we met", value) for value in values.split()} == {written}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("March 2018", "2018-03-20"),
        ("3 Mar 2025", "2025-11-03"),
        ("3 Feb 12:30", "2012-02-03"),
        ("10.1.12.20", "2012-01-10"),
        ("125/12/2018", "2018-12-25"),
        ("2018-03-04", "2018-04-03"),
        ("4 March 2027 at 9:30", "2027-03-04T10:30:00Z"),
    ],
)
def test_a_wrong_date_has_no_source(text, value):
    assert found(text, value) is None


def test_a_day_in_words_is_not_invented():
    [entry] = entries(["the first of May, 2020"], ["2020-05-01"])
    assert "invented" not in entry


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("between_cells", "between_rows"), [(" | ", "\n"), ("\n", "\n"), (" ", "; ")])
def test_a_value_stands_in_its_own_row(seed, between_cells, between_rows):
    chance, text, rows, expected = random.Random(seed), "Prices in EUR\n\n", [], []
    columns, keys = (chance.sample(["name", "count", "box", "price"], 4) for _ in range(2))
    for _ in range(40):
        row = {"name": chance.choice(["nut", "bolt", "pin"]), "count": chance.randint(1, 3)}
        row |= {"box": chance.randint(4, 5), "price": chance.randint(1, 3) + chance.choice([0.0, 0.5])}
        places = {}
        for column in columns:
            places[column] = len(text)
            text += f"{row[column]:.2f}" if column == "price" else str(row[column])
            text += between_rows if column == columns[-1] else between_cells
        rows.append({key: row[key] for key in keys} | {"currency": "EUR"})
        expected += [*(places[key] for key in keys), text.index("EUR")]
    assert starts(text, {"rows": rows}) == expected


def test_rows_may_be_skipped_reordered_or_equal():
    text = "2 nut 5\n2 pin 5\n2 cog 5\n2 pin 5\nTotal 5"
    rows = [["cog", 5, 2], ["pin", 5, 2], ["pin", 5, 2]]
    assert starts(text, rows) == [18, 22, 16, 26, 30, 24, 10, 14, 8]
    assert starts(text, {"rows": rows[1:], "total": 5}) == [10, 14, 8, 26, 30, 24, 38]


def test_a_row_stays_in_its_message_and_a_lone_value_prefers_the_latest():
    found = entries(["2 nut 7", "2 pin 7,00"], {"rows": [[2, "nut"], [2, "pin"]], "total": 7})
    assert [each["source"]["message"] for each in found] == [0, 0, 1, 1, 1]


def test_passages_keep_their_order_and_offsets_and_no_source_spans_two():
    finder = SourceFinder([Passage(None, "user", "ash elm", 10), Passage(None, "user", "ash", 30)])
    assert [finder.find("ash") for _ in range(2)] == [
        {"start": start, "end": start + 3, "text": "ash"} for start in (10, 30)
    ]
    assert finder.find("elm ash") is None
