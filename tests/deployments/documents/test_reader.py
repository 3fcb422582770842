"""Whole files, through the child process."""

import asyncio
import io
import os
import signal
import zipfile

import numpy as np
import psutil
import pytest
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption

from deployments.documents import reader
from deployments.documents.reader import DocumentError, DocumentReader, Limits, ReaderBusyError
from deployments.documents.scans import ScanFile
from tests.deployments.documents.samples import (
    ITEMS,
    boxes_of,
    by_columns,
    page_of,
    pasted,
    pdf,
    photo,
    rows_in,
    saved,
    says,
)

SLIP = {"pagesize": (400, 300)}
TABLE = by_columns(ITEMS, lefts=(20, 90, 230, 300), top=250, pitch=20)
SCAN = photo(TABLE, dpi=150, **SLIP)
BLANK = Image.new("RGB", SCAN.size, "white")


def read(content, sees_images=False, **limits):
    return DocumentReader(Limits(**limits)).read(content, sees_images=sees_images)


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, "text")
    return file.getvalue()


def endless(canvas):
    """Each form draws the one before it ten times."""
    for level in range(9):
        canvas.beginForm(f"level{level}")
        for _ in range(10):
            canvas.doForm(f"level{level - 1}") if level else canvas.drawString(72, 600, "word")
        canvas.endForm()
    canvas.doForm("level8")


@pytest.fixture
def children(monkeypatch):
    started, run_module = [], reader.run_module

    def recorded(*arguments, **variables):
        started.append(run_module(*arguments, **variables))
        return started[-1]

    monkeypatch.setattr(reader, "run_module", recorded)
    return started


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("text", ["Größe\r\n5 €\n", "BMW owes 5", "A PDF starts with %PDF-1.7"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
async def test_plain_text_is_one_page_and_needs_no_process(text, encoding, children):
    document = await read(text.encode(encoding))
    assert (document.is_plain_text, [page.text for page in document.pages], children) == (True, [text], [])


@pytest.mark.parametrize(
    "content, problem",
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \n", "is empty"),
        (zipped("word/document.xml"), "is a Word document. Export it as a PDF"),
        (zipped("a.pdf"), "is a ZIP archive. Unpack it"),
        (b"{\\rtf1 text}", "is an RTF document"),
        ("text".encode("utf-16"), "is UTF-16 text. Save it as UTF-8"),
        ("Größe".encode("latin-1"), "not UTF-8. Save it as UTF-8"),
        (b"\0\0\0\x18ftypheic", "is a HEIC photo"),
        (b"\x7fELF\0\0", "is not a PDF, an image or UTF-8 text"),
        (pdf(says("text"))[:300], "^is a PDF that is damaged"),
        (pdf(says("text"), encrypt="secret"), "^is encrypted. Send it without its password$"),
        (saved(SCAN, "PNG")[:500], "^is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_file_that_cannot_be_read_is_refused_by_name(content, problem):
    with pytest.raises(DocumentError, match=problem):
        await read(content)


async def test_each_page_is_text_a_picture_or_empty(children):
    only_owner = StandardEncryption("", ownerPassword="secret", canCopy=0)
    content = pdf(TABLE, pasted(SCAN, 0, 0, 400, 300), pasted(BLANK), says(""), encrypt=only_owner, **SLIP)
    document = await read(b"\r\n" + content, sees_images=True)
    text, scan, *blanks = document.pages
    assert (rows_in(text), text.image, document.is_plain_text) == (ITEMS, None, False)
    shown = Image.open(io.BytesIO(scan.image))
    assert (scan.text, shown.format, shown.size) == ("", "JPEG", SCAN.size)
    assert [(page.text, page.image) for page in blanks] == [("", None)] * 2
    assert children[0].returncode is not None


async def test_a_tiff_has_a_page_for_each_frame():
    frames = [BLANK, SCAN.rotate(90, expand=True).convert("1")]
    document = await read(saved(SCAN, "TIFF", save_all=True, append_images=frames), sees_images=True)
    sizes = [page.image and Image.open(io.BytesIO(page.image)).size for page in document.pages]
    assert sizes == [SCAN.size, None, SCAN.size[::-1]]


@pytest.mark.parametrize("options", [{}, {"compression": "group4"}], ids=["plain", "fax"])
async def test_a_tiff_that_is_cut_short_loses_no_page_in_silence(options):
    page = SCAN.convert("1")
    content = saved(page, "TIFF", save_all=True, append_images=[page] * 2, **options)
    with pytest.raises(DocumentError, match="damaged"):
        await read(content[: len(content) // 2], sees_images=True)


def test_a_fax_is_stretched_to_square_dots():
    fax = saved(SCAN.convert("1"), "TIFF", compression="group4", dpi=(200, 100))
    assert ScanFile(fax, is_tiff=True).page(0)(150).size == (SCAN.width, 2 * SCAN.height)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "AVIF"])
def test_every_kind_of_image_is_one_page(kind):
    content = saved(SCAN.reduce(8), kind)
    assert reader.kind_of(content) == "image"
    assert ScanFile(content, is_tiff=False).page(0)(150).size == SCAN.reduce(8).size


async def test_ocr_gives_rows_and_boxes_however_the_page_lies():
    askew = SCAN.rotate(93, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    pages = [askew, SCAN.rotate(180)]
    upright, *others = (await read(saved(SCAN, "TIFF", save_all=True, append_images=pages))).pages
    assert [rows_in(page) for page in (upright, *others)] == [ITEMS] * 3
    [exact] = np.array(boxes_of(page_of(TABLE, **SLIP), "pipe"))
    assert boxes_of(upright, "pipe")[0] == pytest.approx(exact, abs=0.015)
    assert boxes_of(others[1], "pipe")[0] == pytest.approx(1 - exact[[2, 3, 0, 1]], abs=0.015)


async def test_without_ocr_a_scan_names_its_page_and_the_remedies(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('not installed')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DocumentError, match=r"no text layer on page 2.*vision model.*gramserve\[ocr\]"):
        await read(pdf(says("text"), pasted(SCAN)))


@pytest.mark.parametrize(
    "second_page, limits, problem",
    [
        (says("two"), {"file_bytes": 1000}, "has more than 1,000 bytes"),
        (says("two"), {"pages": 1}, "has 2 pages, and the limit is 1"),
        (pasted(SCAN), {"result_bytes": 10_000}, "unpacks to more than"),
        (endless, {"file_cpu_s": 0.1, "page_cpu_s": 0.1}, "passed the time limit at page 2"),
        (endless, {"page_wait_s": 0.01}, "passed the time limit at page 1"),
        (endless, {"memory_bytes": 32 * 2**20}, "page 2.* needs more than 32 MiB of memory"),
    ],
    ids=["bytes", "pages", "result", "processor", "clock", "memory"],
)
async def test_each_limit_is_named(second_page, limits, problem, children):
    with pytest.raises(DocumentError, match=problem):
        await read(pdf(says("one"), second_page), sees_images=True, **limits)
    assert all(child.returncode is not None for child in children)


async def test_a_crash_costs_only_its_file(children):
    reading = asyncio.create_task(read(pdf(endless)))
    await until(lambda: children)
    children[0].send_signal(signal.SIGSEGV)
    with pytest.raises(DocumentError, match="crashed the reader at page 1"):
        await reading


async def test_files_wait_their_turn_and_a_cancelled_one_frees_it(children):
    files = DocumentReader(Limits(files_at_once=1, queue_wait_s=0.05))
    reading = asyncio.create_task(files.read(pdf(endless), sees_images=False))
    await until(lambda: children and psutil.Process(children[0].pid).nice() >= min(os.nice(0) + 10, 19))
    with pytest.raises(ReaderBusyError, match="Try again later"):
        await files.read(pdf(says("text")), sees_images=False)
    reading.cancel()
    await asyncio.wait([reading])
    assert children[0].returncode == -signal.SIGKILL
    assert (await files.read(pdf(says("text")), sees_images=False)).pages[0].text == "text"


async def test_many_pages_are_read_in_order():
    document = await read(pdf(*(says(f"Page {number}") for number in range(200))))
    assert [page.text for page in document.pages] == [f"Page {number}" for number in range(200)]
