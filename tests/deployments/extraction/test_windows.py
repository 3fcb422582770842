import random

import pytest

from deployments.documents.pages import Document, Page
from deployments.extraction.windows import windows_of


def covered(windows):
    passages = (passage for window in windows for passage in window.passages)
    return {
        (p.page.number, p.offset + at) for p in passages for at, each in enumerate(p.text) if each.strip()
    }


@pytest.mark.parametrize("seed", range(20))
def test_windows_and_their_halves_hold_every_character_within_their_size(seed):
    chance = random.Random(seed)
    pieces = [
        "word",
        " ",
        " ",
        "\n",
        "\r\n",
        " | ",
        "\t",
        "12",
        "x" * chance.choice([3, 900]),
        "\u2028",
        "語",
    ]
    texts = ["".join(chance.choices(pieces, k=chance.choice([0, 5, 400]))) for _ in range(4)]
    windows = list(windows_of([Document(tuple(map(Page, texts)))], 300))
    wanted = {
        (number, at) for number, text in enumerate(texts, 1) for at, each in enumerate(text) if each.strip()
    }
    assert covered(windows) == wanted
    for window in windows:
        assert sum(line.size for line in window.lines) <= 301 or not window.lines[1:]
        assert covered(window.halves()) == covered([window])
        assert not window.lines[1:] or all(len(half.lines) < len(window.lines) for half in window.halves())


def test_a_scan_is_a_window_of_its_own():
    document = Document((Page("one"), Page("", image=b"x"), Page("", image=b"y"), Page("four")))
    windows = windows_of([document], 300)
    assert [each.scan.image if each.scan else each.text for each in windows] == ["one", b"x", b"y", "four"]


@pytest.mark.parametrize(
    ("text", "header"),
    [
        (
            "No | Day | Buyer\n12 | 3 May | Ola\n\nPart | Unit | Count\nnut | box | 1",
            "Part | Unit | Count",
        ),
        ("Name | Role | Town\n\nAnn | cook | Oban\n\nBo | mate | Vigo", "Name | Role | Town"),
        ("Part | Day | Unit\n\nnut | 3 May | box\n\npin | 4 May | bag", "Part | Day | Unit"),
    ],
)
def test_a_blank_line_starts_a_table_only_before_a_header(text, header):
    [window] = windows_of([Document((Page(text),))], 1000)
    assert window.lines[-1].header == header
