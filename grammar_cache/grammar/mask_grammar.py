"""Prints the mask grammar: an over-approximation of our grammar, as EBNF, from which xgrammar builds masks.

xgrammar prepares a mask for every state of a grammar, and a state that admits most words costs it a walk
through the whole vocabulary. So the mask grammar leaves out what would multiply such states: long counts,
the ranges of numbers, which keys have been written, and checks. Under `maxLength: 500` it allows a string of
any length, and the parser refuses the token that would pass 500.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from string import ascii_lowercase

from grammar_cache.grammar.grammar import Grammar, spread
from grammar_cache.grammar.nodes import (
    Alt,
    Approximated,
    Chars,
    Machine,
    Node,
    NodeId,
    Relaxed,
    Repeat,
    Seq,
    Text,
    Wrapper,
    children,
)
from grammar_cache.regular.charset import CharSet

MAX_COUNT = 8
MAX_WORDY_STATES = 3
"""A wordy state admits most words. A `Machine` with more of them has them merged into one."""
MAX_STATES = 200

# A matcher is fed one of these prefixes first. After `SPACED_START`, the answer may start with a space, as in
# `▁Yes`.
PLAIN_START, SPACED_START = "0", "1"

_LETTERS = CharSet.of(ascii_lowercase)
_BLANKS = CharSet.of(" \t\r\n")


def mask_grammar(grammar: Grammar) -> str:
    return _Printer(_approximated(grammar)).print()


def _approximated(grammar: Grammar) -> Grammar:
    """The grammar with each `Approximated` body replaced by its approximation."""
    kept: dict[NodeId, Node] = {}
    pending = [grammar.root]
    while pending:
        if (node_id := pending.pop()) not in kept:
            node = grammar.nodes[node_id]
            kept[node_id] = replace(node, body=node.approximation) if isinstance(node, Approximated) else node
            pending += children(kept[node_id])
    return replace(grammar, nodes=dict(sorted(kept.items())))


class _Printer:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._uses = Counter(child for node in grammar.nodes.values() for child in children(node))
        self._follow = _following_characters(grammar)
        self._named: set[NodeId] = set()
        self._unprinted: list[NodeId] = []
        self._loops: list[str] = []

    def print(self) -> str:
        root = self._reference(self._grammar.root)
        lines = [f'root ::= "{PLAIN_START}" {root} | "{SPACED_START}" {root} | "{SPACED_START} " {root}']
        while self._unprinted:
            node_id = self._unprinted.pop()
            # With a lookahead, xgrammar can precompute its verdict on tokens that run past the rule's end.
            follow = self._follow[node_id]
            lookahead = f" (={_character_class(follow)})" if follow else ""
            lines += [
                f"{name} ::= {' | '.join(options)}{lookahead}" for name, options in self._rules(node_id)
            ]
        return "\n".join(lines + self._loops)

    def _reference(self, node_id: NodeId) -> str:
        match self._grammar.nodes[node_id]:
            case Approximated(_, approximation):
                return self._reference(approximation)
            case Chars(members):
                return _character_class(members)
            case Text(text) if len(text) <= 4 or self._uses[node_id] <= 2:
                return _literal(text)
            case Seq(()):
                return '""'
        if node_id not in self._named:
            self._named.add(node_id)
            self._unprinted.append(node_id)
        return f"n{node_id}"

    def _options(self, node_id: NodeId) -> list[str]:
        """A node's options, inlined one level deep so that xgrammar spots a loop over plain characters."""
        node = self._grammar.nodes[node_id]
        if isinstance(node, Alt) and len(node.options) <= 2:
            return [self._reference(option) for option in node.options]
        return [self._reference(node_id)]

    def _sequence(self, node_id: NodeId) -> str:
        """Inlines a sequence that is used once, unless it ends in a loop that needs its own rule."""
        node = self._grammar.nodes[node_id]
        if isinstance(node, Seq) and node.items and self._uses[node_id] == 1:
            ends_in_loop = len(node.items) > 1 and self._loop_closed_by(*node.items[-2:])
            if not ends_in_loop:
                return self._series(node.items)
        return self._reference(node_id)

    def _series(self, items: tuple[NodeId, ...]) -> str:
        """Prints a sequence. Blanks before a word become a loop into the rest: `loop ::= [ ] loop | name`.

        Most tokens are a space and a word. If they ran past the end of a rule of blanks, xgrammar would try
        them all anew at every step.
        """
        parts: list[str] = []
        for item, following in reversed(list(zip(items, [*items[1:], None], strict=False))):
            blanks = self._blank_loop(item)
            if blanks and following is not None and self._grammar.first[following] & _LETTERS:
                loop, blank = f"b{len(self._loops)}", self._reference(blanks.item)
                self._loops.append(f"{loop} ::= {blank} {loop} | {' '.join(reversed(parts))}")
                parts = [f"{blank} {loop}" if blanks.min else loop]
            else:
                parts.append(self._reference(item))
        return " ".join(reversed(parts))

    def _blank_loop(self, node_id: NodeId) -> Repeat | None:
        node = self._grammar.nodes[node_id]
        if isinstance(node, Alt) and len(node.options) == 1:  # a named rule
            node = self._grammar.nodes[node.options[0]]
        is_blank = isinstance(node, Repeat) and not self._grammar.first[node.item] - _BLANKS
        return node if isinstance(node, Repeat) and is_blank and self._grammar.cost[node.item] else None

    def _loop_closed_by(self, inside: NodeId, closer: NodeId) -> Repeat | None:
        """Returns `inside` if it is the loop of a free-text string, and `closer` can be its quote."""
        loop, is_text = self._grammar.nodes[inside], isinstance(self._grammar.nodes[closer], Text | Chars)
        return loop if is_text and isinstance(loop, Repeat) and self._is_wordy([loop.item]) else None

    def _rules(self, node_id: NodeId) -> Iterator[tuple[str, list[str]]]:
        name = f"n{node_id}"
        match node := self._grammar.nodes[node_id]:
            case Text(text):
                yield name, [_literal(text)]
            case Seq((*before, inside, closer)) if loop := self._loop_closed_by(inside, closer):
                # With the closing quote in the loop, xgrammar retries only the tokens that run past it.
                yield name, [f"{self._series(tuple(before))} {name}_in"]
                options = [f"{each} {name}_in" for each in self._options(loop.item)]
                yield f"{name}_in", [*options, self._reference(closer)]
            case Seq(items):
                yield name, [self._series(items)]
            case Alt(options):
                yield name, [self._sequence(option) for option in options]
            case Relaxed(body, characters):
                yield name, [f"{_character_class(self._grammar.first[body])} {_character_class(characters)}*"]
            case Wrapper(body):
                yield name, [self._sequence(body)]
            case Repeat():
                yield from self._states(name, *self._repeat_as_states(node))
            case Machine():
                yield from self._states(name, *self._machine_as_states(node))

    def _states(
        self, name: str, edges: dict[int, list[tuple[NodeId, int]]], accepting: set[int]
    ) -> Iterator[tuple[str, list[str]]]:
        def state_name(state: int) -> str:
            return f"{name}_{state}" if state else name

        for state, outgoing in edges.items():
            options = [
                f"{first} {state_name(to)}" for label, to in outgoing for first in self._options(label)
            ]
            yield state_name(state), options + ['""'] * (state in accepting)

    def _repeat_as_states(self, repeat: Repeat) -> tuple[dict[int, list[tuple[NodeId, int]]], set[int]]:
        limit = 0 if self._is_wordy([repeat.item]) else MAX_COUNT
        least = min(repeat.min, limit)
        last = repeat.max if repeat.max is not None and repeat.max <= limit else least
        edges = {count: [(repeat.item, count + 1)] for count in range(last)}
        edges[last] = [] if last == repeat.max else [(repeat.item, last)]
        return edges, set(range(least, last + 1))

    def _machine_as_states(self, machine: Machine) -> tuple[dict[int, list[tuple[NodeId, int]]], set[int]]:
        states = range(len(machine.edges))
        merged = [state for state in states if self._is_wordy([label for label, _ in machine.edges[state]])]
        if machine.exact_masks or len(merged) <= MAX_WORDY_STATES:
            merged = []
        if len(states) - len(merged) > MAX_STATES:
            merged = list(states)
        renamed = dict(zip(states, states, strict=True)) | dict.fromkeys(merged, min(merged, default=0))
        edges: dict[int, dict[tuple[NodeId, int], None]] = {renamed[state]: {} for state in states}
        for state in states:
            edges[renamed[state]].update({(label, renamed[to]): None for label, to in machine.edges[state]})
        # A state whose edges the vocabulary cannot spell has none left, but xgrammar needs a rule for it.
        accepting = {
            renamed[state] for state in states if state in machine.accepting or not machine.edges[state]
        }
        return {state: list(outgoing) for state, outgoing in edges.items()}, accepting

    def _is_wordy(self, starts: list[NodeId]) -> bool:
        """Whether most lower-case letters can start one of the nodes, so that most tokens get in."""
        first = CharSet.union(self._grammar.first[node_id] for node_id in starts)
        return (first & _LETTERS).size > _LETTERS.size // 2


def _following_characters(grammar: Grammar) -> dict[NodeId, CharSet]:
    initial: dict[NodeId, list[CharSet]] = {node_id: [] for node_id in grammar.nodes}
    ends_of: dict[NodeId, list[NodeId]] = {node_id: [] for node_id in reversed(grammar.nodes)}
    for parent, node in grammar.nodes.items():
        if isinstance(node, Seq):
            after, is_last = CharSet(), True
            for item in reversed(node.items):
                initial[item].append(after)
                ends_of[item] += [parent] * is_last
                after = grammar.first[item] if grammar.cost[item] else after | grammar.first[item]
                is_last = is_last and not grammar.cost[item]
            continue
        parts = children(node)
        again = CharSet.union(grammar.first[p] for p in parts if isinstance(node, Repeat | Machine))
        for part in parts:
            initial[part].append(again)
            ends_of[part].append(parent)
    return spread({node_id: CharSet.union(sets) for node_id, sets in initial.items()}, ends_of)


@lru_cache(maxsize=4096)
def _escaped(code: int) -> str:
    if chr(code).isascii() and chr(code).isalnum():
        return chr(code)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _literal(text: str) -> str:
    return '"' + "".join(_escaped(ord(character)) for character in text) + '"'


@lru_cache(maxsize=4096)
def _character_class(members: CharSet) -> str:
    # Scripts have hundreds of ranges, and each would cost xgrammar its own states.
    beyond_ascii = members & CharSet.between(0x80, 0x10FFFF)
    if len(beyond_ascii.edges) > 16:
        members |= CharSet.between(beyond_ascii.edges[0], beyond_ascii.edges[-1] - 1)
    spans = (_escaped(a) if a == b else f"{_escaped(a)}-{_escaped(b)}" for a, b in members.ranges())
    return f"[{''.join(spans)}]"
