"""Files made on the spot."""

import io
import random

import pypdfium2
from reportlab.lib.pagesizes import letter
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph

from deployments.documents.pages import CELL_SEPARATOR
from deployments.documents.pdf import PdfFile

WIDTH, HEIGHT = letter
ITEMS = [
    ["Item", "Description", "Qty", "Amount"],
    ["A-100", "Steel bracket", "12", "84.00"],
    ["B-220", "Copper pipe", "3", "1,250.50"],
    ["C-305", "Rubber seal", "40", "9.60"],
]
_VOCABULARY = (
    "the supplier shall deliver all goods within thirty days of each order and buyer pays on receipt"
)


def pdf(*painters, **options):
    """A page for each painter."""
    canvas = Canvas(file := io.BytesIO(), **{"pagesize": letter} | options)
    for paint in painters:
        paint(canvas)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def says(text, x=72, y=600):
    return lambda canvas: canvas.drawString(x, y, text)


def together(*painters):
    return lambda canvas: [paint(canvas) for paint in painters]


def placed(flowable, x=72, top=700, width=468):
    return lambda canvas: flowable.drawOn(canvas, x, top - flowable.wrapOn(canvas, width, HEIGHT)[1])


def prose(seed, length=90):
    return " ".join(random.Random(seed).choices(_VOCABULARY.split(), k=length))


def paragraph(text, **style):
    return Paragraph(text, ParagraphStyle("body", **style))


def by_columns(rows, lefts=(72, 150, 330, 400), top=600, pitch=16):
    def paint(canvas):
        for index, left in reversed(list(enumerate(lefts))):
            for number, row in enumerate(rows):
                canvas.drawString(left, top - number * pitch, row[index])

    return paint


def photo(paint, dpi=100, **options):
    with pypdfium2.PdfDocument(pdf(paint, **options)) as document:
        return document[0].render(scale=dpi / 72).to_pil().convert("RGB")


def pasted(picture, x=0, y=0, width=WIDTH, height=HEIGHT):
    return lambda canvas: canvas.drawInlineImage(picture, x, y, width, height)


def saved(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def page_of(*painters, **options):
    """Read in this process, which is quicker."""
    return PdfFile(pdf(together(*painters), **options)).page(0)


def rows_in(page):
    return [line.split(CELL_SEPARATOR) for line in page.text.splitlines() if line]


def boxes_of(page, text):
    start = page.text.index(text)
    return page.boxes(start, start + len(text))
