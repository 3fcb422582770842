"""What a PDF's page draws beside its text: rules, which bound a table's cells, and pictures."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field

import pypdfium2
from pypdfium2 import raw

from deployments.documents.layout.words import Box
from deployments.documents.view import View

# In points.
_THICKEST_RULE = 3
_SHORTEST_RULE = 6
# A page with more segments is a drawing or a map, whose lines are not table rules.
_MAX_SEGMENTS = 20_000


@dataclass
class Graphics:
    rules: list[Box] = field(default_factory=list)
    """The straight lines, in the page's own coordinates."""
    picture_share: float = 0
    has_hidden_text: bool = False
    """Whether there is invisible text, such as OCR puts behind a scan."""


def graphics_of(page: pypdfium2.PdfPage, view: View) -> Graphics:
    graphics, segments = Graphics(), 0
    objects = (raw.FPDFPage_GetObject(page, index) for index in range(raw.FPDFPage_CountObjects(page)))
    for each, kind, outer in _leaves(objects, pypdfium2.PdfMatrix()):
        if kind == raw.FPDF_PAGEOBJ_TEXT:
            mode = raw.FPDFTextObj_GetTextRenderMode(each)
            graphics.has_hidden_text |= mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        elif kind == raw.FPDF_PAGEOBJ_IMAGE:
            left, top, right, bottom = view.shares(_matrix(each, outer).on_rect(0, 0, 1, 1))
            graphics.picture_share += (right - left) * (bottom - top)
        elif kind == raw.FPDF_PAGEOBJ_PATH:
            segments += raw.FPDFPath_CountSegments(each)
            if segments <= _MAX_SEGMENTS:
                graphics.rules += _rules(each, _matrix(each, outer))
    return graphics


def _leaves(
    objects: Iterator[object], outer: pypdfium2.PdfMatrix
) -> Iterator[tuple[object, int, pypdfium2.PdfMatrix]]:
    """Yields each page object with its kind, and the matrix of the form objects that contain it."""
    for each in objects:
        if (kind := raw.FPDFPageObj_GetType(each)) == raw.FPDF_PAGEOBJ_FORM:
            count = raw.FPDFFormObj_CountObjects(each)
            inner = [raw.FPDFFormObj_GetObject(each, index) for index in range(count)]
            yield from _leaves(iter(inner), _matrix(each, outer))
        else:
            yield each, kind, outer


def _matrix(page_object: object, outer: pypdfium2.PdfMatrix) -> pypdfium2.PdfMatrix:
    raw.FPDFPageObj_GetMatrix(page_object, matrix := raw.FS_MATRIX())
    return pypdfium2.PdfMatrix.from_raw(matrix).multiply(outer)


def _rules(path: object, matrix: pypdfium2.PdfMatrix) -> Iterator[Box]:
    """The path's horizontal and vertical edges. A shaded cell's edges count as rules too."""
    x, y = ctypes.c_float(), ctypes.c_float()
    last = 0.0, 0.0
    for index in range(raw.FPDFPath_CountSegments(path)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        point = matrix.on_point(x.value, y.value)
        if raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_LINETO:
            (left, right), (bottom, top) = sorted((last[0], point[0])), sorted((last[1], point[1]))
            thickness, length = sorted((right - left, top - bottom))
            if thickness <= _THICKEST_RULE and length >= _SHORTEST_RULE:
                yield left, bottom, right, top
        last = point
