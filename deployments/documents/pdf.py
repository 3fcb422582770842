"""Reads a PDF's pages from their text layers, or as scans where the layer does not match what is shown."""

import math

import pypdfium2
from PIL import Image, ImageDraw
from pypdfium2 import raw

from deployments.documents.errors import DocumentError
from deployments.documents.forms import field_words
from deployments.documents.graphics import Graphics, graphics_of
from deployments.documents.layout.page import laid_out
from deployments.documents.layout.words import Box, Sheet
from deployments.documents.pages import Page
from deployments.documents.scans import MAX_PIXELS, Scan, is_blank
from deployments.documents.text_layer import TextLayer, text_layer_of
from deployments.documents.view import View

_POINTS_PER_INCH = 72
_MAX_UNMAPPED = 0.2
# Text shorter than this may be only a stamp on a scan, such as a fax header or a court's filing line.
_LONGEST_STAMP = 300
# As shares of the page.
_MIN_SCAN = 0.5
_MARGIN = 0.1


class PdfFile:
    def __init__(self, content: bytes) -> None:
        try:
            self._document = pypdfium2.PdfDocument(content)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise DocumentError("is encrypted. Send it without its password") from None
            raise DocumentError("is a PDF that is damaged, cut short or without pages") from None
        # An XFA form's only page is a notice that asks for another viewer.
        if self._document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            raise DocumentError(
                "is an XFA form, which only Adobe's reader can lay out. Print it to a new PDF"
            )
        self._document.init_forms()
        self._page: pypdfium2.PdfPage | None = None

    def __len__(self) -> int:
        return len(self._document)

    def scan(self, index: int) -> Scan:
        return lambda dpi: _drawn(self._document[index], dpi)

    def page(self, index: int) -> Page | Scan:
        """The page's text, or a `Scan` that stays valid until the next call."""
        if self._page is not None:
            self._page.close()
        self._page = page = self._document[index]
        view = View(page)
        layer, graphics = text_layer_of(page, view), graphics_of(page, view)
        layer.add_fields(field_words(page, view, layer.direction))
        if _is_scan(page, view, layer, graphics):
            return lambda dpi: _drawn(page, dpi)
        return laid_out(
            Sheet(words, view.rules(graphics.rules, direction)) for direction, words in layer.by_direction()
        )


def _is_scan(page: pypdfium2.PdfPage, view: View, layer: TextLayer, graphics: Graphics) -> bool:
    words = [word for _, each in layer.by_direction() for word in each]
    length = sum(len(word.text) for word in words)
    if layer.unmapped > _MAX_UNMAPPED * length:
        return True
    if graphics.picture_share >= _MIN_SCAN and length < _LONGEST_STAMP and not graphics.has_hidden_text:
        return True
    level_words = (word for direction, each in layer.by_direction() if direction % 90 == 0 for word in each)
    if length >= _LONGEST_STAMP or any(_is_in_body(word.box) for word in level_words):
        return False
    # The only text is a header, footer or watermark. Render the page to look for more, such as outlined
    # letters.
    picture = _drawn(page, _POINTS_PER_INCH)
    explained = [*(word.box for word in words), *map(view.shares, graphics.rules)]
    if words:
        explained += [(0, 0, 1, _MARGIN), (0, 1 - _MARGIN, 1, 1)]
    return not is_blank(_without(picture, explained))


def _is_in_body(box: Box) -> bool:
    left, top, right, bottom = box
    return min(right, bottom) > _MARGIN and max(left, top) < 1 - _MARGIN


def _without(picture: Image.Image, boxes: list[Box]) -> Image.Image:
    grey = picture.convert("L")
    counts, (width, height) = grey.histogram(), grey.size
    paper, pen = counts.index(max(counts)), ImageDraw.Draw(grey)
    for left, top, right, bottom in boxes:
        pen.rectangle((left * width - 2, top * height - 2, right * width + 2, bottom * height + 2), paper)
    return grey


def _drawn(page: pypdfium2.PdfPage, dpi: int) -> Image.Image:
    scale = min(dpi / _POINTS_PER_INCH, math.sqrt(MAX_PIXELS / math.prod(page.get_size())))
    picture: Image.Image = page.render(scale=scale).to_pil().convert("RGB")
    return picture
