from deployments.documents.pages import Document, Page
from deployments.extraction.extracted import Extracted
from deployments.extraction.outline import ArrayNode
from deployments.extraction.rows import doubtful_lines, invented
from deployments.extraction.windows import windows_of


def row(values, sourced, **place):
    sources = {key: {"source": {"document": 0, "page": 1, **place}} for key in sourced}
    return Extracted(
        dict(zip("abc", values, strict=True)),
        [{"pointer": f"/{key}"} | sources.get(key, {}) for key in "abc"],
    )


def test_a_sparse_row_or_one_from_a_scan_is_not_invented():
    copied = [row("xyz", "abc", start=0)] * 6
    others = [row([None, None, "z"], "c", start=0), row("xyz", "abc"), row("xyz", "c", start=0)]
    assert invented(copied + others) == [False] * 8 + [True]


def test_a_total_is_not_read_again_as_a_row():
    [window] = windows_of([Document((Page("x | y | 1\nv | w | 2\nTotal |  | 3"),))], 1000)
    source = {"document": 0, "page": 1}
    fields = [{"pointer": f"/0/{key}", "source": source | {"start": 4 * at}} for at, key in enumerate("abc")]
    [line] = doubtful_lines(window, ArrayNode(schema={}, is_table=True), Extracted([{}], fields))
    assert line.start == len("x | y | 1\n")
