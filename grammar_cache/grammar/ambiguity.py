"""Replaces the ambiguous regular parts of a grammar with DFAs, which parse each text in one way.

Only a part whose loops overlap what follows them is replaced. Other parts parse quickly as written.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import NamedTuple

from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.grammar import Grammar
from grammar_cache.grammar.nodes import Alt, Chars, NodeId, Repeat, Seq, Text, children
from grammar_cache.regular.charset import ANY_CHARACTER, CharSet
from grammar_cache.regular.determinize import determinize
from grammar_cache.regular.dfa import MAX_STATES, TooComplexError
from grammar_cache.regular.nfa import MAX_INSTRUCTIONS
from grammar_cache.regular.syntax import Concat, Either, Loop, Pattern

MAX_DEPTH = 100
MAX_TOTAL_STATES = 3 * MAX_STATES
"""The limit over all DFAs of one grammar. A failed attempt counts as `MAX_STATES`."""

_LONG_COUNT = 8


class _Regular(NamedTuple):
    pattern: Pattern
    size: int
    """The pattern's size with its counts unrolled."""
    depth: int
    first: CharSet
    may_be_empty: bool
    onward: CharSet
    """The characters that can extend a complete match."""
    loops: bool
    overlaps: bool = False
    """Whether the boundary between two of the part's pieces is ambiguous."""


def remove_ambiguity(builder: GrammarBuilder, grammar: Grammar, roots: Iterable[NodeId]) -> bool:
    """Redefines ambiguous parts under `roots` in the `builder` of `grammar`. Returns whether any changed."""
    return _Rewriter(builder, grammar).rewrite([root for root in roots if root in grammar.nodes])


class _Rewriter:
    def __init__(self, builder: GrammarBuilder, grammar: Grammar) -> None:
        self._b = builder
        self._grammar = grammar
        self._states_left = MAX_TOTAL_STATES
        self._regular: dict[NodeId, _Regular] = {}
        for node_id in _from_the_leaves(grammar):
            part = self._describe(node_id)
            if part and part.size <= MAX_INSTRUCTIONS and part.depth <= MAX_DEPTH:
                self._regular[node_id] = part

    def rewrite(self, pending: list[NodeId]) -> bool:
        seen, changed = set(pending), False
        while pending:
            node_id = pending.pop()
            node = self._grammar.nodes[node_id]
            pieces = node.items if isinstance(node, Seq) else (node_id,)
            rewritten = tuple(self._rewritten(pieces))
            if rewritten != pieces:
                self._b.define(node_id, self._b.seq(*rewritten))
                changed = True
            kept = children(node) if rewritten == pieces else set(rewritten) & set(pieces)
            pending += (unseen := [child for child in kept if child not in seen])
            seen.update(unseen)
        return changed

    def _rewritten(self, pieces: tuple[NodeId, ...]) -> Iterator[NodeId]:
        """Replaces each ambiguous run of regular pieces.

        A recursive rule can hold one, as in `"[" ws ws value "]"`.
        """
        for is_regular, group in groupby(pieces, self._regular.__contains__):
            run = list(group)
            automaton = self._automaton([self._regular[piece] for piece in run]) if is_regular else None
            yield from run if automaton is None else [automaton]

    def _automaton(self, run: list[_Regular]) -> NodeId | None:
        part = run[0] if len(run) == 1 else _sequence(run)
        if not (part.overlaps and part.loops) or part.size > MAX_INSTRUCTIONS or self._states_left <= 0:
            return None
        try:
            dfa = determinize(part.pattern)
        except TooComplexError:
            self._states_left -= MAX_STATES
            return None
        self._states_left -= len(dfa.edges)
        return self._b.automaton(dfa)

    def _describe(self, node_id: NodeId) -> _Regular | None:
        node, first = self._grammar.nodes[node_id], self._grammar.first[node_id]
        if not all(child in self._regular for child in children(node)):
            return None
        parts = [self._regular[child] for child in children(node)]
        match node:
            case Chars(members):
                return _Regular(members, 1, 1, first, False, CharSet(), False)
            case Text(text):
                return _Regular(
                    Concat(tuple(map(CharSet.of, text))), len(text), 1, first, False, CharSet(), False
                )
            case Seq():
                return _sequence(parts)
            case Alt():
                return _choice(parts, first) if len(parts) > 1 else parts[0]._replace(overlaps=False)
            case Repeat(_, least, most, max_per_scope=None):
                return _loop(parts[0], least, most)
        return None


def _from_the_leaves(grammar: Grammar) -> Iterator[NodeId]:
    """The nodes that reach no recursion, each after its children."""
    sorter = TopologicalSorter({node_id: children(node) for node_id, node in grammar.nodes.items()})
    with suppress(CycleError):  # the sorter still yields every node that no cycle blocks
        sorter.prepare()
    while ready := sorter.get_ready():
        yield from ready
        sorter.done(*ready)


def _sequence(parts: list[_Regular]) -> _Regular:
    first, onward, may_be_empty, overlaps = CharSet(), CharSet(), True, False
    for part in parts:
        overlaps = overlaps or bool(onward & part.first)
        first = first | part.first if may_be_empty else first
        onward = onward | part.onward if part.may_be_empty else part.onward
        may_be_empty = may_be_empty and part.may_be_empty
    size, depth = 1 + sum(part.size for part in parts), 1 + max((part.depth for part in parts), default=0)
    pattern, loops = Concat(tuple(part.pattern for part in parts)), any(part.loops for part in parts)
    return _Regular(pattern, size, depth, first, may_be_empty, onward, loops, overlaps)


def _choice(parts: list[_Regular], first: CharSet) -> _Regular:
    may_be_empty, loops = any(part.may_be_empty for part in parts), any(part.loops for part in parts)
    onward = CharSet.union([part.onward for part in parts] + [first] * may_be_empty)
    if loops and sum(part.first.size for part in parts) > first.size:
        onward = ANY_CHARACTER  # the options start alike, so one may end where another continues
    size, depth = 1 + sum(part.size for part in parts), 1 + max(part.depth for part in parts)
    return _Regular(
        Either(tuple(part.pattern for part in parts)), size, depth, first, may_be_empty, onward, loops
    )


def _loop(body: _Regular, least: int, most: int | None) -> _Regular:
    may_be_empty = body.may_be_empty or not least
    return _Regular(
        Loop(body.pattern, least, most),
        size=(body.size + 1) * (least + 1 if most is None else most),
        depth=body.depth + 1,
        first=body.first,
        may_be_empty=may_be_empty,
        onward=body.onward if least == most else body.onward | body.first,
        loops=body.loops or most is None or most > _LONG_COUNT,
        overlaps=bool(body.onward & body.first),
    )
