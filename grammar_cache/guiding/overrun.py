"""Lets the model finish a number that the grammar bars, and then writes the nearest allowed one.

Under `multipleOf: 0.01` the 9 of `3.459` is barred. Any other token there changes the amount, and so does
another start, such as `3459`. So the model's top tokens run on past the grammar until the number is complete.
This is an *overrun*. Its tokens are never delivered: they are rewritten as `3.46`.
"""

import math
import re
import sys
from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction
from os.path import commonprefix
from typing import NamedTuple

from grammar_cache.compiled import Intervention
from grammar_cache.constraint import Tags
from grammar_cache.grammar.nodes import Numeral
from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.judge import Judge
from grammar_cache.guiding.policies import Decision, Rewrite, Take
from grammar_cache.guiding.state import AnswerState, Prefix
from grammar_cache.schema.numbers import MAX_DECIMALS

_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_GROUPED_BY_COMMAS = re.compile(r"-?[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}(?:\.[0-9]+)?")
_WITH_DECIMAL_COMMA = re.compile(r"-?(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?")
_EXACT = Context(prec=2000)

MAX_TOKENS = 24
"""The limit for one overrun."""

_NUMBER_SO_FAR = re.compile(r"-?[0-9][0-9.,]*(?:[eE][+-]?[0-9]{0,3})?|-")
_NUMBER_TAIL = re.compile(r"(?:[0-9][.,eE]?[+-]?|-)\Z")
_LONGEST_NUMBER = 400


class _Number(NamedTuple):
    origin: int
    before: str
    """The text from `origin` to the number."""
    written: str
    after: str
    is_whole: bool
    cursor: Cursor
    """The cursor at the number's start."""
    numerals: list[Numeral]

    @property
    def start(self) -> int:
        return self.origin + len(self.before)

    def may_start_with(self, text: str) -> bool:
        return self.cursor.after(text.encode()).alive


class Overruns:
    def __init__(self, state: AnswerState, judge: Judge) -> None:
        self._state = state
        self._judge = judge
        self._done: set[int] = set()
        """The offsets of the numbers that have had their one overrun."""
        self._ending: tuple[Prefix, int, Rewrite] | None = None
        """The token that ends the overrun, its number's offset, and the rewrite that replaces it."""

    def may_take_back(self, prefix: Prefix) -> bool:
        """Whether `prefix` may end inside a number, whose digits rounding could change."""
        if not self._state.constraint.has_numerals or (prefix.json and prefix.json.word.startswith('"')):
            return False
        position = prefix.cursor.position
        tail = _NUMBER_TAIL.search(position.text_from(max(position.length - 3, 0)))
        return bool(prefix.overrun or (tail and (tail[0][-1] != "," or self._has_separators(prefix))))

    def take(self, token_id: int) -> Take | None:
        """Takes a barred token that the model wants as part of an overrun. None if it starts no overrun."""
        state, here = self._state, self._state.last
        token = self._judge.vocabulary.tokens[token_id]
        text = token.decode(errors="replace").removeprefix(" " * (here.cursor.skips_space and not len(state)))
        if (number := self._number_in(here.overrun + text, is_end=not token)) is None:
            return None
        prefix = Prefix(here.cursor, token_id, json=here.json and here.json.after(text))
        prefix.overrun = here.overrun + text
        has_room = self._judge.budget.fits(self._judge.ending_at(here), len(state) + 1)
        if number.is_whole or not has_room or len(state) - state.length_in_grammar >= MAX_TOKENS:
            rewrite = self._rounded(number, None if number.is_whole or has_room else "closed_early")
            if not (here.overrun or rewrite.token_ids):
                return None
            self._ending = prefix, number.start, rewrite
        return Take(prefix)

    def review(self, decision: Decision) -> Rewrite | None:
        """The rewrite that ends an overrun, if `decision` takes its last token."""
        ending, self._ending = self._ending, None
        if not (ending and isinstance(decision, Take) and decision.prefix is ending[0]):
            return None
        self._done.add(ending[1])
        return ending[2]

    def _number_in(self, beyond: str, is_end: bool) -> _Number | None:
        """The number in which the answer would leave the grammar, if it continued with `beyond`."""
        state = self._state
        parser, position = state.cursor.parser, state.cursor.position
        if state.cursor.partial or not state.constraint.has_numerals:
            return None
        origin = max(position.length - _LONGEST_NUMBER, state.prefixes[state.certain].cursor.position.length)
        text, barred_at = position.text_from(origin) + beyond, parser.read(position, beyond).length - 1
        numbers = _NUMBER_SO_FAR.finditer(
            text if self._has_separators(state.last) else text.replace(",", ";")
        )
        match = next((each for each in numbers if origin + each.end() >= barred_at), None)
        if match is None or (start := origin + match.start()) in self._done:
            return None
        earlier = state.prefixes[min(state.length_within(start), state.length_in_grammar)].cursor.position
        cursor = Cursor(parser, parser.read(earlier, text[earlier.length - origin : match.start()]))
        nodes = map(parser.grammar.nodes.__getitem__, sorted(parser.next_nodes(cursor.position)))
        if not (numerals := [node for node in nodes if isinstance(node, Numeral)]):
            return None
        written, is_whole = match[0].rstrip(".,eE+-"), is_end or match.end() < len(text)
        before, after = text[: match.start()], text[match.start() + len(written) :]
        return _Number(origin, before, written, after, is_whole, cursor, numerals)

    def _has_separators(self, prefix: Prefix) -> bool:
        """Whether a comma may be part of a number, as in `1,250`. In a list it starts the next item."""
        if prefix.json:
            return not prefix.json.brackets.endswith("[")
        return isinstance(self._state.notation_at(prefix.cursor), Tags)

    def _rounded(self, number: _Number, intervention: Intervention | None) -> Rewrite:
        """A rewrite with no tokens only takes the overrun back, and the model goes on within the grammar."""
        taken_back = Rewrite(self._state.length_in_grammar, (), intervention)
        if (meant := _value_of(number.written)) is None:
            return taken_back
        # Decimals past our limit are past a double's precision too, so they change no value that is read.
        is_too_precise = _has_surplus_decimals(meant)
        meant = Decimal(repr(float(meant))) if is_too_precise else meant
        values = {_nearest_allowed(numeral, meant) for numeral in number.numerals}
        exact = Fraction(meant)
        if exact in values and number.may_start_with(number.written):
            return taken_back  # the number is allowed, but what follows is barred or a check fails
        spellings = (spelling for value in values for spelling in _spellings_of(value))
        is_endless = exact in values and not (number.is_whole or is_too_precise)
        if is_endless or not any(map(number.may_start_with, spellings)):
            if any(numeral.is_quote for numeral in number.numerals):
                return taken_back  # the number is not in the request's text
            # The schema allows the number, and only our own limit on digits bars it.
            return taken_back._replace(intervention=intervention or "substituted")
        for value in sorted(values, key=lambda value: (abs(value - exact), value)):
            for text, ends_answer in self._closed_spellings(number, value):
                return self._rewrite(number.origin, number.before + text, ends_answer, intervention)
        return taken_back

    def _closed_spellings(self, number: _Number, value: Fraction) -> Iterator[tuple[str, bool]]:
        """Yields each spelling with a terminator, so that the model adds no digit.

        The flag says that the terminator is the end of the answer.
        """
        after = number.after.lstrip(".eE+-")
        for spelling in filter(number.may_start_with, _spellings_of(value)):
            cursor = number.cursor.after(spelling.encode())
            for tail in (after, after[:1], self._judge.budget.ending(cursor)[:1].decode(errors="ignore")):
                if tail and not tail[0].isdigit() and cursor.after(tail.encode()).foreseen().alive:
                    yield spelling + tail, False
            if cursor.complete:
                yield spelling, True

    def _rewrite(
        self, origin: int, text: str, ends_answer: bool, intervention: Intervention | None
    ) -> Rewrite:
        """Makes the answer continue with `text` from `origin`, and keeps the tokens that agree with it."""
        state = self._state
        agreed = origin + len(commonprefix([state.cursor.position.text_from(origin), text]))  # noqa: RUF071
        length = min(state.length_within(agreed), state.length_in_grammar)
        rest = text[state.prefixes[length].cursor.position.length - origin :]
        end = self._judge.vocabulary.eos_ids[:ends_answer]
        return Rewrite(length, [*self._judge.budget.spelled(rest.encode()), *end], intervention)


def _value_of(written: str) -> Decimal | None:
    """Reads `1250.5`, `1,250.50` and `1.250,50` alike. None for a non-number such as `1.2.3`."""
    if _PLAIN.fullmatch(written):
        return Decimal(written)
    if _GROUPED_BY_COMMAS.fullmatch(written):
        return Decimal(written.replace(",", ""))
    if _WITH_DECIMAL_COMMA.fullmatch(written):
        return Decimal(written.replace(".", "").replace(",", "."))
    return None


def _has_surplus_decimals(number: Decimal) -> bool:
    """Whether `number` has more decimals than a grammar allows, and more digits than a double holds."""
    _, digits, exponent = number.as_tuple()
    return -int(exponent) > MAX_DECIMALS and len(digits) > sys.float_info.dig + 2 and math.isfinite(number)


def _nearest_allowed(numeral: Numeral, meant: Decimal) -> Fraction:
    """Rounds to the step and clamps to the bounds.

    A tie goes away from zero, as with money. With no step, the result lies one last digit inside an exclusive
    bound.
    """
    value, step = Fraction(meant), numeral.step
    if step:
        value = math.floor(abs(value) / step + Fraction(1, 2)) * step * (-1 if value < 0 else 1)
    unit = step or Fraction(10) ** min(int(meant.as_tuple().exponent), 0)
    for sign, bound in ((1, numeral.low), (-1, numeral.high)):
        if bound:
            least, is_exclusive = sign * bound[0], bound[1]
            if sign * value < least or (sign * value == least and is_exclusive):
                if is_exclusive:
                    least = (least // unit + 1) * unit
                value = sign * (math.ceil(least / step) * step if step else least)
    return value


def _spellings_of(value: Fraction) -> tuple[str, str]:
    """The value without an exponent, and with one."""
    decimal = _EXACT.divide(value.numerator, value.denominator).normalize(_EXACT)
    return f"{decimal:f}", f"{decimal:e}"
