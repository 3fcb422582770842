"""Estimates a value's confidence and origin from the unmasked logits of its tokens.

A "rival" is one of a position's top tokens other than the token that was written.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from math import exp

from grammar_cache.grammar.nodes import Excerpts
from grammar_cache.grammar.parser import Parser
from grammar_cache.grammar.position import Position
from grammar_cache.guiding.cursor import WHITESPACE, Cursor
from grammar_cache.guiding.state import AnswerState
from grammar_cache.regular.charset import CharSet
from replicas.confidence.equivalent_tokens import NUMBER_CHARACTERS, agrees
from replicas.confidence.leaves import END, Leaf
from replicas.events import Evidence, Origin

_NEGLIGIBLE = 1e-4
_SLIGHT = 0.01
_DIGIT = re.compile(r"\d")
_NULL = re.compile(r"\s*(?:n(?:ull)?|None)\b")
"""Matches a rival that starts a null. A forced first token lowers confidence only by the chance of these."""


class ConfidenceEstimator:
    """Estimates for one finished answer. `evidence` has an entry for each token, including any EOS token."""

    def __init__(self, state: AnswerState, text: str, evidence: list[Evidence]) -> None:
        self._state, self._text, self._evidence = state, text, evidence
        self._vocabulary = state.constraint.vocabulary

    def cursor_at(self, offset: int) -> Cursor:
        cursor = self._state.prefixes[self._state.length_within(offset)].cursor
        return Cursor(
            cursor.parser, cursor.parser.read(cursor.position, self._text[cursor.position.length : offset])
        )

    def weigh(self, leaf: Leaf) -> tuple[float, Origin]:
        """The chance that the unconstrained model would write this value in any spelling, and the value's
        origin.
        """
        tokens = self._tokens_of(leaf)
        chosen = [index for index in tokens if not self._is_forced(leaf, index)]
        if not chosen:
            return 1.0, "forced"
        if _is_empty(leaf) and self._state.prefixes[tokens[0]].intervention == "closed_early":
            return 0.0, "closed_early"  # a model imitates the values that were emptied before this one
        no_value = 0.0 if tokens[0] in chosen else self._mass(tokens[0], _NULL.match)
        confidence = (1 - no_value) * self._without_lost_digits(leaf, tokens[-1])
        origins: set[Origin | None] = {"overruled" if no_value > 0.5 else None}
        for index in chosen:
            confidence *= self._chance(leaf, index)
            origins.add(self._origin(leaf, index))
        ranked: list[Origin] = ["substituted", "closed_early", "overruled"]
        return confidence, next(filter(origins.__contains__, ranked), "model")

    def chance_of_stopping(self, leaf: Leaf) -> float:
        """The chance that the model meant a string or a number to end where it does."""
        if self._is_forced(leaf, index := self._tokens_of(leaf)[-1]):
            return 1.0
        if leaf.kind == "number" or leaf.closer:
            return self._chance(leaf, index)
        evidence, quote = self._evidence[index], self._text[leaf.stop - 1]
        return min(
            exp(evidence.logit - evidence.log_total) + self._mass(index, lambda token: quote in token), 1.0
        )

    def was_closed_early(self, end: Leaf) -> bool:
        """`end` is the last bracket of an array or an object."""
        index = self._state.length_within(end.stop - 1)
        return (
            index < len(self._evidence)
            and self._evidence[index].steering == "closed_early"
            and (end.as_json[-1] not in self._spelled(self._evidence[index].sampled))
        )

    def chance_of_closing(self, array: Leaf) -> float:
        return self._chance(array, self._state.length_within(array.stop - 1))

    def chance_of_ending(self, last: Leaf | None, end: Leaf) -> float:
        """The chance that the model meant to close the list or object at `end`, after the value `last`."""
        start = last.stop + len(last.closer) if last else end.start + end.as_json.startswith("{")
        chance, stop = 1.0, min(end.stop, len(self._text))
        for index in range(self._state.length_within(start), self._state.length_within(stop - 1) + 1):
            if index < len(self._evidence):
                value, whole = (
                    _without_whitespace(self._text[self._offset(index) : each]) for each in (start, stop)
                )
                more_digits = NUMBER_CHARACTERS if last and last.kind == "number" else ""
                chance *= 1 - self._mass(index, partial(_goes_on, value, whole, END + more_digits))
        return chance

    def chance_of_key(self, written: Leaf, name: str) -> float:
        """The chance that the model would have begun the key `name` in place of the `written` one."""
        other, chance = json.dumps(name, ensure_ascii=False), 0.0
        for index in self._tokens_of(written):
            typed = self._offset(index) - written.start
            if other.startswith(written.as_json[: max(typed, 0)]):
                lead = _without_whitespace(self._text[self._offset(index) : written.start])
                own, rival = (
                    lead + _without_whitespace(each[max(typed, 0) :]) for each in (written.as_json, other)
                )
                chance += self._mass(index, partial(_leads_only_to, rival, own))
        return min(chance, 1.0)

    def chance_of_going_on(self, separator: Leaf) -> float:
        """The chance that the model meant another item at this separator, rather than the array's end."""
        index = self._state.length_within(separator.start)
        is_first = separator.as_json == "["
        before = re.escape(self._text[self._offset(index) : separator.start + is_first].strip())
        return 1 - self._mass(index, re.compile(rf"\s*{before}\s*(?:]{'' if is_first else '|$'})").match)

    def chance_of_allowed(self, key: Leaf) -> float:
        """The chance that the key that the model wanted, where it had a choice, is one that the schema
        allows.
        """
        chance = 1.0
        for index in self._tokens_of(key)[1:]:
            evidence, cursor = self._evidence[index], self._state.prefixes[index].cursor
            chances = {each: exp(logit - evidence.log_total) for each, logit in evidence.top_logits.items()}
            rivals = [each for each in chances if chances[each] > _SLIGHT and each != self._taken(index)]
            if rivals and not self._is_forced(key, index):
                barred = (each for each in rivals if not cursor.after(self._spelled(each).encode()).alive)
                chance *= max(1 - sum(map(chances.__getitem__, barred)), 0.0)
        return chance

    def _mass(self, index: int, counts: Callable[[str], object]) -> float:
        """The total probability of the rivals at token `index` whose text satisfies `counts`."""
        evidence, taken = self._evidence[index], self._taken(index)
        rivals = (each for each in evidence.top_logits if each != taken and counts(self._spelled(each)))
        return min(sum(exp(evidence.top_logits[each] - evidence.log_total) for each in rivals), 1.0)

    def _tokens_of(self, leaf: Leaf) -> range:
        first = last = self._state.length_within(leaf.start)
        while last < len(self._evidence) and self._offset(last) < self._decided_at(leaf):
            last += 1
        return range(first, last)

    def _decided_at(self, leaf: Leaf) -> int:
        """The offset at which the value is known to be whole: one later if it has no closing quote."""
        return leaf.stop + (leaf.kind == "number" or bool(leaf.closer))

    def _offset(self, index: int) -> int:
        return self._state.prefixes[index].cursor.position.length

    def _is_forced(self, leaf: Leaf, index: int) -> bool:
        """Whether the constraint forced every character of the value that token `index` covers."""
        start = max(self._offset(index), leaf.start)
        stop = self._offset(index + 1) if index < len(self._state) else start
        cursor = self.cursor_at(start)
        parser, position = cursor.parser, cursor.position
        for offset in range(start, min(max(stop, start + 1), self._decided_at(leaf))):
            following = parser.next_characters(position)
            if offset == leaf.stop and leaf.kind == "number":
                return not following & CharSet.of(NUMBER_CHARACTERS)
            if offset == leaf.start and not leaf.closer:
                following -= WHITESPACE
            if following.size + position.complete > 1 or _is_in_a_quote(parser, position):
                return False
            position = parser.read(position, self._text[offset : offset + 1])
        return True

    def _chance(self, leaf: Leaf, index: int) -> float:
        """The probability of the written token and its equivalents, among tokens that say something about the
        value.
        """
        evidence, taken = self._evidence[index], self._taken(index)
        same, silent = exp(evidence.logit - evidence.log_total), 0.0
        for token_id, logit in evidence.top_logits.items():
            if token_id != taken and (chance := exp(logit - evidence.log_total)) > _NEGLIGIBLE:
                verdict = self._agrees(leaf, index, token_id)
                same, silent = same + chance * (verdict is True), silent + chance * (verdict is None)
        return min(same / max(1 - silent, _NEGLIGIBLE), 1.0)

    def _without_lost_digits(self, leaf: Leaf, last: int) -> float:
        """The chance that the number lost no digits.

        A model that copies 1,250 ends the JSON number at its comma, and only then finds the other digits
        masked.
        """
        is_at_comma = last + 1 < len(self._evidence) and self._text[leaf.stop : self._offset(last + 1)] == ","
        if leaf.kind != "number" or not is_at_comma or self._spelled(self._taken(last + 1))[:1].isdigit():
            return 1.0
        return 1 - self._mass(last + 1, _DIGIT.match)

    def _origin(self, leaf: Leaf, index: int) -> Origin | None:
        evidence, cursor = self._evidence[index], self._state.prefixes[index].cursor
        if self._agrees(leaf, index, evidence.sampled) is False:
            return evidence.steering or "overruled"
        if self._agrees(leaf, index, top_token := next(iter(evidence.top_logits))) is False:
            token = self._vocabulary.tokens[top_token]
            if not (cursor.after(token).alive if token else cursor.complete):
                return evidence.steering or "overruled"
        return None

    def _agrees(self, leaf: Leaf, index: int, token_id: int) -> bool | None:
        if token_id == self._taken(index):
            return True
        if self._state.prefixes[index].cursor.partial:
            return False
        rival, evidence = self._spelled(token_id), self._evidence[index]
        is_steered = evidence.steering and evidence.sampled != self._taken(index)
        if (is_steered or (_is_empty(leaf) and rival.endswith('"'))) and self._stops_short(
            leaf, index, rival
        ):
            return False
        return agrees(leaf, self._text, self._offset(index), rival)

    def _stops_short(self, leaf: Leaf, index: int, rival: str) -> bool:
        """Whether the written token has more of the value than the rival, as `":"","` has over `":"`."""
        stop = self._offset(index + 1) if index < len(self._state) else len(self._text)
        written = self._text[self._offset(index) : min(stop, self._decided_at(leaf))]
        return len(_without_whitespace(rival)) < len(_without_whitespace(written))

    def _taken(self, index: int) -> int:
        if index < len(self._state):
            return self._state.prefixes[index + 1].token_id
        evidence = self._evidence[index]
        ends = (token_id for token_id, logit in evidence.top_logits.items() if logit == evidence.logit)
        return next(ends, self._vocabulary.eos_ids[0])

    def _spelled(self, token_id: int) -> str:
        return self._vocabulary.tokens[token_id].decode(errors="replace") or END


def _without_whitespace(text: str) -> str:
    return "".join(text.split())


def _starts_alike(first: str, second: str) -> bool:
    return first.startswith(second) or second.startswith(first)


def _goes_on(value: str, whole: str, harmless: str, token: str) -> bool:
    """Whether the token completes `value`, and then has something other than the written ending."""
    token = _without_whitespace(token)
    return token.startswith(value) and not _starts_alike(token, whole) and token[len(value)] not in harmless


def _leads_only_to(key: str, other_key: str, token: str) -> bool:
    return _starts_alike(token := _without_whitespace(token), key) and not _starts_alike(token, other_key)


def _is_in_a_quote(parser: Parser, position: Position) -> bool:
    """Whether the parser is inside an `x-quote`.

    A text's only date may be the wrong one, so it is not forced.
    """
    inside = {*parser.next_nodes(position), *(node_id for node_id, _, _ in position.threads)}
    return any(isinstance(parser.grammar.nodes[node_id], Excerpts) for node_id in inside)


def _is_empty(leaf: Leaf) -> bool:
    return leaf.kind == "empty" or leaf.as_json == '""'
