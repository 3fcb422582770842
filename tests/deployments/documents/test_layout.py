"""Reading order and tables, on PDFs that are drawn in awkward orders."""

import random

import pytest
from reportlab.platypus import Table

from tests.deployments.documents.samples import (
    ITEMS,
    by_columns,
    page_of,
    paragraph,
    placed,
    prose,
    rows_in,
    says,
    together,
)

GRID = ("GRID", (0, 0), (-1, -1), 0.5, "black")
UNPADDED = [(side, (0, 0), (-1, -1), 0) for side in ("TOPPADDING", "BOTTOMPADDING")]
WRAPPED = [
    ["Item", "Description", "Note", "Amount"],
    ["A-100", "Steel bracket with two holes and a long arm for the north wall", "", "84.00"],
    ["B-220", "Copper pipe", "Sent ahead of the rest by road", "1,250.50"],
    ["C-305", "Rubber seal for the pump in the cellar", "", "9.60"],
    ["D-410", "Valve", "Spare", "17.25"],
]


def columns(texts, top=700, gutter=18, **style):
    width = (468 - gutter * (len(texts) - 1)) / len(texts)
    painters = [
        placed(paragraph(text, **style), 72 + index * (width + gutter), top, width)
        for index, text in enumerate(texts)
    ]
    return together(*reversed(painters))


def test_letters_drawn_in_any_order_make_words_and_lines():
    lines = ["Northern Lights Trading", "owes 1,250.50 by March"]
    letters = [(row, index) for row, line in enumerate(lines) for index in range(len(line))]
    random.Random(0).shuffle(letters)

    def paint(canvas):
        for row, index in letters:
            if letter := lines[row][index].strip():
                canvas.drawString(72 + canvas.stringWidth(lines[row][:index]), 600 - 14 * row, letter)

    assert page_of(paint).text == "\n".join(lines)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("style", [{}, {"alignment": 4}, {"leading": 20}, {"fontName": "Courier"}], ids=str)
def test_prose_is_read_column_by_column(count, style):
    texts = [prose(seed, 80 + 10 * seed) for seed in range(count)]
    page = page_of(columns(texts, **style))
    assert page.text.split() == " ".join(texts).split()


def test_what_stands_above_and_below_columns_stays_there():
    texts = [prose(1), prose(2)]
    page = page_of(
        says("Page 7", 72, 40),
        columns(texts, top=640),
        says("Acme", 72, 750),
        says("Draft", 500, 750),
        placed(paragraph(prose(3, 40)), top=710),
        by_columns(ITEMS, top=480),
    )
    rows = [" | ".join(row) for row in ITEMS]
    assert page.text.split() == " ".join(["Acme | Draft", prose(3, 40), *texts, *rows, "Page 7"]).split()


def test_columns_whose_baselines_differ_and_whose_last_is_short():
    left, right = prose(1, 150), prose(2, 10)
    page = page_of(placed(paragraph(right), 315, 695, 225), placed(paragraph(left), 72, 700, 225))
    assert page.text.split() == f"{left} {right}".split()


def test_a_table_inside_a_column_keeps_its_rows():
    rows = [row[::3] for row in ITEMS]
    page = page_of(columns([prose(1, 60), prose(2, 160)]), by_columns(rows, (72, 200), top=570))
    expected = [prose(1, 60), *(" | ".join(row) for row in rows), prose(2, 160)]
    assert page.text.split() == " ".join(expected).split()


@pytest.mark.parametrize("font", ["Helvetica", "Times-Roman", "Courier"])
def test_justified_prose_and_lists_are_no_tables(font):
    clauses = [(f"{number}.1", prose(number, 60)) for number in range(1, 4)]
    painters = [
        together(
            says(marker, 72, 690 - 200 * index),
            placed(paragraph(text, alignment=4, fontName=font), 120, 700 - 200 * index, 200),
        )
        for index, (marker, text) in enumerate(clauses)
    ]
    assert page_of(*painters).text.split() == " ".join(map(" ".join, clauses)).split()


def test_a_table_drawn_column_by_column_has_a_line_for_each_row():
    page = page_of(
        by_columns(ITEMS), says("These goods were sent to the buyer on the first of March.", y=625)
    )
    assert rows_in(page) == [["These goods were sent to the buyer on the first of March."], *ITEMS]


def test_empty_cells_keep_their_place():
    rows = [
        ["Date", "Text", "Debit", "Credit"],
        ["1 May", "Rent", "900.00", ""],
        ["", "Wages", "", "2,100.00"],
        ["3 May", "", "4.50", ""],
    ]
    assert rows_in(page_of(by_columns(rows, pitch=13))) == rows


@pytest.mark.parametrize("alignment", ["TOP", "MIDDLE", "BOTTOM"])
@pytest.mark.parametrize("style", [[], [GRID], [GRID, *UNPADDED]], ids=["padded", "both", "ruled"])
def test_a_wrapped_cell_stays_in_its_row(alignment, style):
    cells = [[paragraph(cell) for cell in row] for row in WRAPPED]
    table = Table(cells, [60, 130, 100, 70], style=[("VALIGN", (0, 0), (-1, -1), alignment), *style])
    assert rows_in(page_of(placed(table))) == WRAPPED


def test_a_wrapped_cell_needs_neither_rules_nor_padding():
    cells = [[paragraph(cell) for cell in row] for row in WRAPPED]
    table = Table(cells, [60, 130, 100, 70], style=[("VALIGN", (0, 0), (-1, -1), "TOP"), *UNPADDED])
    assert rows_in(page_of(placed(table))) == WRAPPED


def test_rows_between_a_header_rule_and_a_total_rule_stay_apart():
    rows = [["Name", "Town", "Note"], ["Ada", "Leeds", ""], ["Ben", "York", "New"], ["Cy", "Hull", ""]]
    rows.append(["All", "England", ""])
    rules = [("LINEBELOW", (0, row), (-1, row), 0.5, "black") for row in (0, 3)]
    assert rows_in(page_of(placed(Table(rows, 90, style=[*rules, *UNPADDED])))) == rows


@pytest.mark.parametrize("style", [[], [GRID]], ids=["padded", "ruled"])
def test_a_table_of_sentences_is_no_prose_in_columns(style):
    rows = [[prose(seed, 6).capitalize(), prose(seed + 50, 6).capitalize()] for seed in range(8)]
    assert rows_in(page_of(placed(Table(rows, 230, style=style)))) == rows


def test_a_ruled_table_of_paragraphs_is_read_by_rows():
    rows = [[prose(seed, 25), prose(seed + 50, 25)] for seed in range(4)]
    cells = [[paragraph(cell) for cell in row] for row in rows]
    table = Table(cells, 220, style=[GRID, ("VALIGN", (0, 0), (-1, -1), "TOP")])
    assert rows_in(page_of(placed(table))) == rows


def test_a_heading_at_the_left_belongs_to_figures_at_the_right():
    table = Table(ITEMS, [70, 120, 90, 120], style=[("ALIGN", (2, 1), (-1, -1), "RIGHT")])
    assert rows_in(page_of(placed(table))) == ITEMS


@pytest.mark.parametrize("padding, style", [(1, [GRID]), (4, [])], ids=["ruled", "aligned"])
def test_cells_that_nearly_touch_are_told_apart(padding, style):
    sides = [(side, (0, 0), (-1, -1), padding) for side in ("LEFTPADDING", "RIGHTPADDING")]
    assert rows_in(page_of(placed(Table(ITEMS, style=[*sides, *style])))) == ITEMS


def test_a_full_cell_ends_where_the_next_column_starts():
    rows = [*ITEMS, ["D-410", "Valve for the pump in the cellar", "7", "17.25"]]
    assert rows_in(page_of(by_columns(rows, (72, 150, 318, 400)))) == rows


def test_a_large_title_does_not_mix_the_lines_beside_it():
    def title(canvas):
        canvas.setFontSize(40)
        canvas.drawString(380, 680, "INVOICE")

    lines = ["Acme Trading Limited", "12 North Road", "Leeds LS1 4AB"]
    page = page_of(*(says(line, y=705 - 14 * index) for index, line in enumerate(lines)), title)
    assert [row[0] for row in rows_in(page) if row[0] != "INVOICE"] == lines


def test_a_cell_of_two_lines_is_centred_on_a_row_that_lacks_it():
    rows = [["1", "Advice on\nthe fit-out", "12", "84.00"], ["2", "Licence for\nfive seats", "5", "245.00"]]
    table = Table(rows, style=[("VALIGN", (0, 0), (-1, -1), "MIDDLE")])
    assert rows_in(page_of(placed(table))) == [[cell.replace("\n", " ") for cell in row] for row in rows]


def test_the_details_of_a_statements_entry_stay_with_it():
    lines = [["1 May", "CARD", "12.50"], ["", "TESCO 2231", ""], ["2 May", "DIRECT DEBIT FOR GAS", "80.00"]]
    page = page_of(by_columns(lines, (72, 150, 400), pitch=13))
    assert rows_in(page) == [["1 May", "CARD TESCO 2231", "12.50"], lines[2]]


def test_a_wide_space_after_a_sentence_moves_no_word():
    lines = [says("Please tell the authors of it.", y=600), says("They will mend it, and that", 250, 600)]
    page = page_of(*lines, says("helps us all.", y=586))
    assert page.text == "Please tell the authors of it. They will mend it, and that\nhelps us all."


@pytest.mark.parametrize("style", [[], [GRID]], ids=["padded", "ruled"])
def test_a_table_just_above_columns_is_not_split_with_them(style):
    texts, table = [prose(1), prose(2)], Table(ITEMS, [110, 124, 110, 124], style=style)
    page = page_of(placed(table), columns(texts, top=626))
    assert page.text.split() == " ".join([*map(" | ".join, ITEMS), *texts]).split()
