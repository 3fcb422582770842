"""A page's words and their boxes, its form fields, and whether it is a scan."""

import io

import numpy as np
import pytest
from PIL import Image
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

from deployments.documents.errors import DocumentError
from deployments.documents.pages import Page
from deployments.documents.pdf import PdfFile
from tests.deployments.documents.samples import (
    HEIGHT,
    ITEMS,
    WIDTH,
    boxes_of,
    by_columns,
    page_of,
    paragraph,
    pasted,
    pdf,
    photo,
    placed,
    prose,
    rows_in,
    says,
    together,
)

SCAN = photo(by_columns(ITEMS), dpi=50)


def turned(degrees, paint):
    def paint_turned(canvas):
        canvas.saveState()
        canvas.translate(WIDTH / 2, HEIGHT / 2)
        canvas.rotate(degrees)
        canvas.translate(-WIDTH / 2, -HEIGHT / 2)
        paint(canvas)
        canvas.restoreState()

    return paint_turned


def ink_box(picture):
    box = picture.convert("L").point(lambda level: 255 * (level < 200)).getbbox()
    return np.array(box) / (picture.size * 2)


@pytest.fixture(scope="module")
def unicode_font():
    import matplotlib

    pdfmetrics.registerFont(TTFont("DejaVu", f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf"))
    return lambda canvas: canvas.setFont("DejaVu", 12)


def test_each_word_has_its_offsets_and_its_box():
    page = page_of(by_columns(ITEMS))
    words = [page.text[word["start"] : word["end"]] for word in page.words]
    assert words == " ".join(cell for row in ITEMS for cell in row).split()
    [box] = boxes_of(page, "1,250.50")
    assert box == pytest.approx(ink_box(photo(says("1,250.50", 400, 568))), abs=0.005)
    assert len(boxes_of(page, "84.00\nB-220")) == 2


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("text_turn", [0, 90])
def test_boxes_lie_on_the_page_as_a_viewer_shows_it(rotation, text_turn):
    def paint(canvas):
        canvas.setPageRotation(rotation)
        canvas.setCropBox((40, 100, 560, 600))
        canvas.drawString(72, 20, "Cropped away")
        turned(text_turn, by_columns(ITEMS, top=450, lefts=(150, 220, 350, 400)))(canvas)

    page = page_of(paint)
    assert rows_in(page) == ITEMS
    boxes = page.words["box"]
    assert [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)] == pytest.approx(ink_box(photo(paint)), abs=0.01)


def test_a_watermark_and_a_note_up_the_margin_follow_the_text():
    page = page_of(
        turned(45, says("NOT PAID YET", 250, 396)),
        turned(90, says("Form 12", 200, 680)),
        by_columns(ITEMS, top=420),
    )
    assert rows_in(page)[:4] == ITEMS
    assert sorted(rows_in(page)[4:]) == [["Form 12"], ["NOT PAID YET"]]


def test_slanted_spaced_and_overprinted_words_are_words():
    def paint(canvas):
        canvas.drawString(72, 600, "Total due")
        canvas.drawString(72.3, 600, "Total due")
        canvas.drawString(72, 586, "INVOICE 12", charSpace=2)
        canvas.transform(1, 0, 0.3, 1, -170, 0)
        canvas.drawString(72, 572, "in thirty days")

    assert page_of(paint).text == "Total due\nINVOICE 12\nin thirty days"


def test_a_footnotes_mark_is_no_digit():
    assert page_of(placed(paragraph("1,250<super>2</super> in all"))).text == "1,250 2 in all"


def test_dots_that_lead_to_a_figure_part_cells():
    page = page_of(says("Rent " + "." * 40 + " 900"), says("Light " + ". " * 20 + "45", y=586))
    assert rows_in(page) == [["Rent", "900"], ["Light", "45"]]


def test_a_font_without_a_height_gives_whole_words():
    from matplotlib.figure import Figure

    figure = Figure()  # it writes Type 3 fonts
    for row, cells in enumerate(ITEMS):
        for left, cell in zip((0.1, 0.3, 0.6, 0.8), cells, strict=True):
            figure.text(left, 0.8 - row / 25, cell)
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"/Type3" in file.getvalue()
    assert rows_in(PdfFile(file.getvalue()).page(0)) == ITEMS


def test_a_hyphen_at_a_line_end_is_kept():
    assert page_of(says("the manu-"), says("facturer pays", y=586)).text == "the manu-\nfacturer pays"


@pytest.mark.parametrize(
    "drawn, read",
    [
        ("Größe: 5 € “naïve”", "Größe: 5 € “naïve”"),
        ("Счёт № 7", "Счёт № 7"),
        ("250 םולשתל ךס", "סך לתשלום 250"),
    ],
)
def test_other_scripts(unicode_font, drawn, read):
    assert page_of(unicode_font, says(drawn)).text == read


def form(canvas):
    fields = canvas.acroForm
    for index, label in enumerate(["Name:", "Agreed:", "Urgent:", "Country:", "Secret:", "Phone:"]):
        canvas.drawString(72, 600 - 30 * index, label)
    place = {"x": 200, "height": 18}
    fields.textfield(name="name", value="Ada King", y=595, **place)
    fields.checkbox(name="agreed", checked=True, x=200, y=565, size=16)
    fields.checkbox(name="urgent", checked=False, x=200, y=535, size=16)
    fields.choice(name="country", value="NO", options=[("Sweden", "SE"), ("Norway", "NO")], y=505, **place)
    fields.textfield(name="secret", value="hunter", annotationFlags="hidden", y=475, **place)
    fields.textfield(name="phone", y=445, **place)


def test_form_fields_stand_at_their_place():
    page = page_of(form)
    filled = [["Name:", "Ada King"], ["Agreed:", "[x]"], ["Urgent:", "[ ]"], ["Country:", "Norway"]]
    assert rows_in(page) == [*filled, ["Secret:"], ["Phone:"]]
    [box] = boxes_of(page, "Ada King")
    assert box == pytest.approx([200 / WIDTH, 1 - 613 / HEIGHT, 320 / WIDTH, 1 - 595 / HEIGHT], abs=0.001)


def test_a_page_with_nothing_but_a_field_is_read_and_drawn():
    def only_field(value):
        return PdfFile(pdf(lambda canvas: canvas.acroForm.textfield(name="boat", value=value, x=200, y=500)))

    assert only_field("Kittiwake").page(0).text == "Kittiwake"
    assert only_field("Kittiwake").scan(0)(72).tobytes() != only_field("").scan(0)(72).tobytes()


def test_fields_are_read_from_a_file_that_lost_its_form():
    page = PdfFile(pdf(form).replace(b"/AcroForm", b"/LostForm")).page(0)
    assert rows_in(page)[:3] == [["Name:", "Ada King"], ["Agreed:", "[x]"], ["Urgent:", "[ ]"]]


def test_a_typed_note_is_read():
    def note(canvas):
        canvas.freeTextAnnotation("Ada King", "/Helv 12 Tf", (130, 595, 260, 612))

    assert page_of(says("Signed by"), note).text == "Signed by Ada King"


def test_a_dynamic_xfa_form_is_refused():
    content = pdf(form).replace(b"/Fields", b"/XFA [] /Fields")
    with pytest.raises(DocumentError, match="XFA"):
        PdfFile(content.replace(b"/Type /Catalog", b"/Type /Catalog /NeedsRendering true"))


def outlines(canvas):
    for x in range(72, 300, 12):
        canvas.circle(x, 500, 4, fill=1)


def hidden(canvas):
    canvas.drawString(72, 600, "Steel bracket", mode=3)


def nested(canvas):
    canvas.beginForm("inner")
    pasted(SCAN, width=WIDTH / 4, height=HEIGHT / 4)(canvas)
    canvas.endForm()
    canvas.saveState()
    canvas.scale(4, 4)
    canvas.doForm("inner")
    canvas.restoreState()


@pytest.mark.parametrize(
    "painters",
    [
        [pasted(SCAN)],
        [pasted(SCAN), says("RECEIVED 3 May 2025")],
        [nested, says("RECEIVED")],
        [pasted(SCAN, 100, 300, 200, 260), says("Page 3", y=30)],
        [outlines, says("Page 3", y=30)],
        [outlines, turned(45, says("DRAFT", 280, 396))],
    ],
    ids=["bare", "stamped", "nested", "small", "outlined", "watermarked"],
)
def test_a_page_whose_text_does_not_tell_what_it_shows_is_a_scan(painters):
    assert page_of(*painters)(72).size == (WIDTH, HEIGHT)


def test_a_layer_of_unmapped_glyphs_is_a_scan(unicode_font):
    content = pdf(together(unicode_font, says("Счёт на оплату за поставку")))
    assert not isinstance(PdfFile(content.replace(b"/ToUnicode", b"/NoUnicode")).page(0), Page)


@pytest.mark.parametrize(
    "painters, text",
    [
        ([], ""),
        ([lambda canvas: canvas.rect(30, 30, 550, 730)], ""),
        ([says("Page 3", y=30), pasted(Image.new("RGB", (9, 9)), 72, 740, 30, 30)], "Page 3"),
        ([pasted(SCAN), hidden], "Steel bracket"),
        ([pasted(SCAN, 100, 300, 200, 260), says("Figure 1", y=280)], "Figure 1"),
        ([pasted(SCAN), placed(paragraph(prose(1)))], prose(1)),
    ],
    ids=["blank", "framed", "numbered", "recognised", "figure", "letterhead"],
)
def test_other_pages_are_their_text(painters, text):
    assert page_of(*painters).text.split() == text.split()
