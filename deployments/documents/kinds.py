"""Tells a file's kind by its content, since names and media types are often wrong."""

import codecs
import re
from typing import Literal

from deployments.documents.errors import DocumentError

Kind = Literal["pdf", "tiff", "image", "text"]

_PDF_HEADER_WITHIN = 1024
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|.{4}ftypavi[fs]", re.DOTALL)
_HEIF = re.compile(rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_ZIP = b"PK\3\4", b"PK\5\6"
_ZIPPED_DOCUMENTS = {
    b"word/document": "a Word document",
    b"xl/workbook": "an Excel workbook",
    b"ppt/presentation": "a PowerPoint presentation",
    b"application/vnd.oasis.opendocument": "an OpenDocument file",
    b"application/epub+zip": "an EPUB book",
}
_OTHER_DOCUMENTS = {
    b"\xd0\xcf\x11\xe0": "a Microsoft Office file",
    b"{\\rtf": "an RTF document",
    b"%!PS": "a PostScript file",
}
_ARCHIVES = {_ZIP: "ZIP", (b"\x1f\x8b",): "gzip", (b"7z\xbc\xaf",): "7z", (b"Rar!\x1a",): "RAR"}
# UTF-32's little-endian mark starts with UTF-16's.
_WIDE_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "UTF-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "UTF-16",
}


def kind_of(content: bytes) -> Kind:
    if _TIFF.match(content):
        return "tiff"
    if _IMAGE.match(content) or (_HEIF.match(content) and b"avif" in content[:64]):
        return "image"
    if problem := _why_unsupported(content):
        raise DocumentError(problem)
    # Readers let other bytes come before the header, but a text may also just mention it.
    header = content.find(b"%PDF-", 0, _PDF_HEADER_WITHIN)
    return "pdf" if header == 0 or (header > 0 and b"endobj" in content) else "text"


def plain_text(content: bytes) -> str:
    if b"\0" in content:
        raise DocumentError("is not a PDF, an image or UTF-8 text. Convert it to one of these")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DocumentError("is not a PDF or an image, and its text is not UTF-8. Save it as UTF-8") from None
    if not text or text.isspace():
        raise DocumentError("is empty")
    return text


def _why_unsupported(content: bytes) -> str | None:
    """The error message for a file of a known but unsupported kind, or None."""
    documents = [name for start, name in _OTHER_DOCUMENTS.items() if content.startswith(start)]
    if content.startswith(_ZIP):
        documents = [name for member, name in _ZIPPED_DOCUMENTS.items() if member in content]
    if documents:
        return f"is {documents[0]}. Export it as a PDF or as UTF-8 text"
    for starts, name in _ARCHIVES.items():
        if content.startswith(starts):
            return f"is a {name} archive. Unpack it, and send each file"
    for starts, name in _WIDE_ENCODINGS.items():
        if content.startswith(starts):
            return f"is {name} text. Save it as UTF-8"
    return "is a HEIC photo. Save it as JPEG" if _HEIF.match(content) else None
