"""How much repetition a prompt asks for. In doubt it guesses high, since a wrong cut is worse than a loop."""

import re
from collections import Counter
from functools import cached_property

_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: value for value, word in enumerate(_UNITS.split())}
_NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), start=2)}
_FACTORS = {"dozen": 12, "hundred": 100, "thousand": 1000}
_WORD = "|".join([*_NUMBER_WORDS, *_FACTORS])
_IN_WORDS = re.compile(rf"\b(?:{_WORD})\b(?:(?:-| | and )(?:{_WORD})\b){{0,5}}")
_PER_UNIT_OF_TIME = {"minute": 60, "hour": 24, "day": 31, "dai": 31, "date": 31, "week": 53, "month": 12}
_EACH_UNIT = re.compile(
    r"\b(?:each|every|all|all the) (minute|hour|day|date|week|month)|\b(hour|dai|week|month)ly"
)

_WHOLE = r"(?<![\w.,:/$€£-])([0-9]{1,6})(?![\w:/%]|[.,][0-9])"
_TO = r"(?: (?:up |down )?to | through | until | and | ?[-\u2013\u2014] ?|\.\.+)"
_RANGE = re.compile(rf"{_WHOLE}{_TO}([0-9]{{1,6}})\b(?![-.,/]\d)")
_SURELY_A_COUNT = re.compile(rf"{_WHOLE} ?times|\b(?:up to|count to|down from|below|first) {_WHOLE}")
_PERHAPS_A_COUNT = re.compile(
    rf"{_WHOLE}[ -][^\W\d]|\b(?:to|of|x|length|size)[ :=]+{_WHOLE}|([0-9]{{1,3}})x[0-9]"
)

_KEY = re.compile(r'"\w+" ?:')
_TERM = re.compile(r"[0-9]+|[^\W\d]+|[^\w\s\",:\[\]{}\\]")
_LABEL_TOKENS = 5


class ExpectedRepeats:
    def __init__(self, prompt: str, max_tokens: int) -> None:
        self._prompt = prompt.lower()
        self.max_tokens = max_tokens

    def rounds(self, tokens_per_round: float, counters: list[tuple[int, int]]) -> int:
        """The most rounds the prompt may ask for. `counters` holds each series' first value and step."""
        sure, possible = self._counts
        # A series may be heading for any number in the prompt, as in "seats A1-A12", or down to 0.
        possible = possible | {
            (goal - first) // step + 1 for first, step in counters for goal in self._numbers
        }
        # The model may be labelling each line or item of a list, and the labels may all be equal.
        possible |= {self._longest_list} if tokens_per_round <= _LABEL_TOKENS else set()
        return max([1, *sure, *(count for count in possible if count * tokens_per_round <= self.max_tokens)])

    def holds(self, repeats: str) -> bool:
        """Whether `repeats` may be copied: the prompt has over half its words and numbers, as often."""
        terms = _terms(_KEY.sub("", repeats).lower())
        return 2 * (terms & self._terms).total() > terms.total()

    @cached_property
    def _terms(self) -> Counter[str]:
        return _terms(self._prompt)

    @cached_property
    def _in_digits(self) -> str:
        return _IN_WORDS.sub(lambda words: str(_value(words[0])), self._prompt)

    @cached_property
    def _numbers(self) -> set[int]:
        return {0, *map(int, re.findall(r"[0-9]{1,18}", self._in_digits))}

    @cached_property
    def _counts(self) -> tuple[set[int], set[int]]:
        text = self._in_digits
        sure = {abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(text)}
        sure |= {int("".join(found)) + 1 for found in _SURELY_A_COUNT.findall(text)}
        sure |= {_PER_UNIT_OF_TIME["".join(found)] for found in _EACH_UNIT.findall(text)}
        return sure, {int("".join(found)) for found in _PERHAPS_A_COUNT.findall(text)}

    @cached_property
    def _longest_list(self) -> int:
        lines = [line for line in self._prompt.splitlines() if line.strip()]
        return max([len(lines), *(line.count(",") + line.count(";") + 1 for line in lines)])


def _terms(text: str) -> Counter[str]:
    return Counter(found[0].lstrip("0") for found in _TERM.finditer(text))


def _value(words: str) -> int:
    total = 0
    for word in re.findall(r"\w+", words):
        total = max(total, 1) * _FACTORS[word] if word in _FACTORS else total + _NUMBER_WORDS.get(word, 0)
    return total
