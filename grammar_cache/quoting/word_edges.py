"""Where a quote may start and end."""

import regex

# These scripts put no space between words or, in Hangul, between a word and its particle.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
UNSPACED = "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS)
_LETTER = rf"[\w--[{UNSPACED}--\p{{M}}]]"
_JOINED = r"[\p{GCB=Extend}\p{GCB=SpacingMark}\u200d]"
SOFT_HYPHEN = "\u00ad"
INVISIBLE = f"{SOFT_HYPHEN}\u200b\u200e\u200f\u2060\ufeff"
_UNIT = regex.compile(
    rf"[{_LETTER}--{_JOINED}]{_LETTER}*(?:{SOFT_HYPHEN}{_LETTER}+)*|\p{{RI}}{{2}}"
    rf"|[^\s{INVISIBLE}](?:\u200d\p{{So}}|{_JOINED})*",
    regex.V1,
)
_UNBROKEN = regex.compile(rf"[\S--[{UNSPACED}--\p{{M}}]]*", regex.V1)


def word_spans(text: str) -> list[tuple[int, int]]:
    """The span of each word and of each other visible character, combining marks included."""
    return [unit.span() for unit in _UNIT.finditer(text)]


def after_cut_word(text: str, cut: int) -> int:
    """The offset after the word, number or date that a cut at offset `cut` would split."""
    rest = _UNBROKEN.match(text, max(cut - 1, 0))
    return max(rest.end(), cut) if rest and cut else cut
