"""What was filled in on a PDF's page, which its text layer leaves out: form fields, and typed notes."""

import ctypes
from collections.abc import Callable, Iterator

import numpy as np
import pypdfium2
from pypdfium2 import raw

from deployments.documents.layout.words import Word
from deployments.documents.view import View, turned

_NOT_SHOWN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
# In points. Text starts at the top of a field that is taller than two lines, and is centred in others.
_LINE_HEIGHT = 12
_CHARACTER_WIDTH = 5


def field_words(page: pypdfium2.PdfPage, view: View, direction: int) -> list[Word]:
    words: list[Word] = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if texts := _value(annotation, page.formenv).split():
            raw.FPDFAnnot_GetRect(annotation, rectangle := raw.FS_RECTF())
            place = rectangle.left, rectangle.bottom, rectangle.right, rectangle.top
            words += _placed(texts, place, view, direction)
        raw.FPDFPage_CloseAnnot(annotation)
    return words


def _placed(texts: list[str], place: tuple[float, ...], view: View, direction: int) -> Iterator[Word]:
    """Lays a field's words on one line from its left edge. Each word has the whole field as its box."""
    box = view.shares((place[0], place[1], place[2], place[3]))
    if box[0] == box[2] or box[1] == box[3]:  # the field is outside the crop box
        return
    left, top, right, bottom = turned(np.array([place]), direction)[0].tolist()
    if bottom - top <= 2 * _LINE_HEIGHT:
        top = (top + bottom - _LINE_HEIGHT) / 2
    step = min((right - left) / sum(map(len, texts)), _CHARACTER_WIDTH)
    for text in texts:
        yield Word(text, left, top, left + step * len(text), top + _LINE_HEIGHT, box)
        left += step * len(text)


def _value(annotation: object, form: object) -> str:
    subtype = raw.FPDFAnnot_GetSubtype(annotation)
    if raw.FPDFAnnot_GetFlags(annotation) & _NOT_SHOWN:
        return ""
    if subtype == raw.FPDF_ANNOT_FREETEXT:
        return _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
    if subtype != raw.FPDF_ANNOT_WIDGET:
        return ""
    match raw.FPDFAnnot_GetFormFieldType(form, annotation) if form else None:
        case raw.FPDF_FORMFIELD_CHECKBOX | raw.FPDF_FORMFIELD_RADIOBUTTON:
            return "[x]" if raw.FPDFAnnot_IsChecked(form, annotation) else "[ ]"
        case raw.FPDF_FORMFIELD_COMBOBOX | raw.FPDF_FORMFIELD_LISTBOX:
            # A choice field's value may be a code, while the page shows its label.
            labels = [
                _string(raw.FPDFAnnot_GetOptionLabel, form, annotation, index)
                for index in range(raw.FPDFAnnot_GetOptionCount(form, annotation))
                if raw.FPDFAnnot_IsOptionSelected(form, annotation, index)
            ]
            return ", ".join(labels) or _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
        case raw.FPDF_FORMFIELD_TEXTFIELD:
            is_password = raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
            return "" if is_password else _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
        case None:  # merging PDFs often drops the form but keeps its fields
            if state := _string(raw.FPDFAnnot_GetStringValue, annotation, b"AS"):
                return "[ ]" if state == "Off" else "[x]"
            return _string(raw.FPDFAnnot_GetStringValue, annotation, b"V")
    return ""


def _string(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").replace("\0", "")
