"""Where a quote may start and end."""

import regex

# These scripts put no space between words or, in Hangul, between a word and its particle.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED = "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS)
_LETTER = rf"[\w--[{_UNSPACED}--\p{{M}}]]"
_JOINED = r"[\p{GCB=Extend}\p{GCB=SpacingMark}\u200d]"
_UNIT = regex.compile(
    rf"[{_LETTER}--{_JOINED}]{_LETTER}*|\p{{RI}}{{2}}|\S(?:\u200d\p{{So}}|{_JOINED})*", regex.V1
)
_REACH = 64


def word_spans(text: str) -> list[tuple[int, int]]:
    """Each word, and each other character but whitespace, with its marks."""
    return [unit.span() for unit in _UNIT.finditer(text)]


def stands_apart(text: str, start: int, stop: int) -> bool:
    """Whether that part of the text starts and ends at such edges. It reads only what is near them."""
    firsts = (unit.start() for unit in _UNIT.finditer(text, max(start - _REACH, 0), start + 1))
    lasts = (unit.end() for unit in _UNIT.finditer(text, max(stop - _REACH, start), stop + 2))
    return start in firsts and stop in lasts
