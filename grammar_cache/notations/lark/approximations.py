"""Approximates terminals and gaps in the mask grammar, so that xgrammar can cache its verdict on most tokens.

A token that runs past the end of a rule has to be tried anew at every step, through the whole grammar.
Most tokens are a space and a word, so they would run past a gap. Thousands more, such as " into", would run
past a keyword into a name. An approximation keeps both kinds inside one rule.
"""

from functools import cache, cached_property
from string import ascii_letters, ascii_lowercase, punctuation

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import Approximated, NodeId
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa, explore

MAX_WORDY_STATES = 8
"""Each state that admits most words costs xgrammar a walk through the vocabulary."""

_LETTERS = CharSet.of(ascii_letters)
_LOWERCASE = CharSet.of(ascii_lowercase)
_BLANKS = CharSet.of(" \t\n\r\f")
_NEVER_WRITTEN = "\uffff"
_ONWARD = CharSet()
"""The label of the one edge in an approximation that spells more than a character."""


class Approximations:
    def __init__(self, builder: GrammarBuilder) -> None:
        self._b = builder
        self._automata: dict[NodeId, Dfa] = {}
        self._steps = cache(self._find_steps)
        self.after_gap = cache(self._after_gap)
        self.running_into = cache(self._running_into)

    def automaton(self, dfa: Dfa, least: int, most: int | None) -> NodeId:
        """As `GrammarBuilder.automaton`, but keeps the DFA so that the node can be approximated later."""
        node = self._b.automaton(dfa, least, most, exact_masks=True)
        self._automata[node] = dfa
        return node

    def _running_into(self, terminal: NodeId, onward: NodeId) -> NodeId:
        """In the approximation, `terminal` may continue with `onward`, which is then a dead end."""
        b = self._b
        if terminal in (EMPTY, NOTHING):
            return terminal
        if dfa := self._automata.get(terminal):
            approximation = self._with_dead_end(_with_few_wordy_states(dfa), onward)
        else:
            approximation = b.seq(terminal, b.optional(self._dead_end(onward)))
        return terminal if approximation == terminal else b.wrap(Approximated(terminal, approximation))

    def any_of(self, terminals: list[NodeId]) -> NodeId:
        return self._b.alt(*(self.running_into(each, NOTHING) for each in terminals))

    def letters_like(self, terminals: list[NodeId]) -> NodeId:
        """Any letters that start as one of `terminals` does."""
        openings = (on for each in terminals if each != NOTHING for on, _ in self._automata[each].edges[0])
        return self._letters(CharSet.union(openings))

    @cached_property
    def punctuation(self) -> NodeId:
        """Punctuation, as in the token `");`, with the line break and indent that some tokens add."""
        edges = ((CharSet.of(punctuation), 1), (CharSet.of("\n"), 2))
        return self._b.automaton(Dfa((edges, edges, ((_BLANKS, 2),)), frozenset({1, 2})))

    def _letters(self, first: CharSet) -> NodeId:
        return self._b.automaton(Dfa((((first & _LETTERS, 1),), ((_LETTERS, 1),)), frozenset({1})))

    def _dead_end(self, onward: NodeId) -> NodeId:
        return self._b.seq(onward, self._b.framing(_NEVER_WRITTEN))

    def _with_dead_end(self, dfa: Dfa, onward: NodeId) -> NodeId:
        """Gives each edge that completes a match a twin, which leads to `onward` and its dead end."""
        if onward == NOTHING:
            return self._b.automaton(dfa, exact_masks=True)
        ended, dead_end = len(dfa.edges), self._dead_end(onward)
        twinned = ((*each, *((on, ended) for on, to in each if to in dfa.accepting)) for each in dfa.edges)
        return self._b.automaton(
            Dfa((*twinned, ((_ONWARD, ended + 1),), ()), dfa.accepting | {ended + 1}),
            spell=lambda members: dead_end if members == _ONWARD else self._b.chars(members),
            exact_masks=True,
        )

    def _after_gap(self, gap: NodeId, then: NodeId) -> NodeId:
        """In the approximation, the gap is a loop that runs on into `then`."""
        b = self._b
        if gap in (EMPTY, NOTHING):
            return b.seq(gap, then)
        loop = b.declare()
        rounds = [b.seq(step, loop) for step in self._steps(gap)]
        b.define(loop, b.alt(then, *rounds))
        may_be_empty = 0 in self._automata[gap].accepting
        return b.wrap(Approximated(b.seq(gap, then), loop if may_be_empty else b.alt(*rounds)))

    def _find_steps(self, gap: NodeId) -> list[NodeId]:
        """The nodes that a gap repeats: a blank, or a detour such as a comment. All loops share them."""
        dfa = self._automata[gap]
        resting, blanks = [0], CharSet()
        for state in resting:
            for members, target in dfa.edges[state]:
                if target in dfa.accepting and members & _BLANKS == members:
                    blanks |= members
                    resting += [target] * (target not in resting)

        def edges_of(state: int) -> list[tuple[CharSet, int]]:
            if state < 0:  # `~state` is the start of a detour, kept apart from its end
                return [(on, to) for on, to in dfa.edges[~state] if to not in resting or on - blanks]
            return [] if state in resting else list(dfa.edges[state])

        ends = dfa.accepting.union(resting)
        detours = (explore(~state, edges_of, ends.__contains__) for state in resting)
        approximated = (self._with_dead_end(each, self._letters(_LETTERS)) for each in detours)
        return [self._b.chars(blanks), *approximated]


def _with_few_wordy_states(dfa: Dfa) -> Dfa:
    """Merges the wordy states, except the start, if there are many, as in a name that excludes keywords."""
    letters = (CharSet.union(on for on, _ in edges) & _LOWERCASE for edges in dfa.edges)
    wordy = [state for state, some in enumerate(letters) if state and some.size > _LOWERCASE.size // 2]
    if len(wordy) <= MAX_WORDY_STATES:
        return dfa
    merged = set(wordy)

    def edges_of(state: int) -> list[tuple[CharSet, int]]:
        members = wordy if state < 0 else [state]
        return [(on, -1 if to in merged else to) for member in members for on, to in dfa.edges[member]]

    accepting = {-1 if state in merged else state for state in dfa.accepting}
    return explore(0, edges_of, accepting.__contains__, max_states=len(dfa.edges))
