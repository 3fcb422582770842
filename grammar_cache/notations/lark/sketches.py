"""Shapes terminals and gaps for the masks, so that xgrammar settles most tokens once and remembers.

A token that runs past the end of a rule has to be tried anew at every step, through the whole grammar.
Most tokens are a space and a word, so they would run past a gap. Thousands more, such as " into", would run
past a keyword into a name. A sketch keeps both kinds inside one rule.
"""

from functools import cache, cached_property
from string import ascii_letters, punctuation

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId, Sketched
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa, explore

_BLANKS = CharSet.of(" \t\n\r\f")
_NEVER_WRITTEN = "\uffff"
_ONWARD = CharSet()
"""Labels the one edge of a sketch that is more than a character."""


class Sketches:
    def __init__(self, builder: GrammarBuilder) -> None:
        self._b = builder
        self._automata: dict[NodeId, Dfa] = {}
        self._steps = cache(self._find_steps)
        self.after_gap = cache(self._after_gap)

    def automaton(self, dfa: Dfa, least: int, most: int | None) -> NodeId:
        """As the builder's, but the node can be sketched later."""
        node = self._b.automaton(dfa, least, most)
        self._automata[node] = dfa
        return node

    def running_into(self, terminal: NodeId, onward: NodeId) -> NodeId:
        """In the sketch, `terminal` may go on with `onward`, which then leads nowhere."""
        b = self._b
        if NOTHING in (terminal, onward):
            return terminal
        if dfa := self._automata.get(terminal):
            return b.wrap(Sketched(terminal, self._with_dead_end(dfa, onward, exact_masks=False)))
        return b.wrap(Sketched(terminal, b.seq(terminal, b.optional(self._dead_end(onward)))))

    @cached_property
    def letters(self) -> NodeId:
        return self._b.repeat(self._b.chars(CharSet.of(ascii_letters)), 1)

    @cached_property
    def signs(self) -> NodeId:
        """As in the token `");`, with the line break and indent that some vocabularies add."""
        edges = ((CharSet.of(punctuation), 1), (CharSet.of("\n"), 2))
        return self._b.automaton(Dfa((edges, edges, ((_BLANKS, 2),)), frozenset({1, 2})))

    def _dead_end(self, onward: NodeId) -> NodeId:
        return self._b.seq(onward, self._b.framing(_NEVER_WRITTEN))

    def _with_dead_end(self, dfa: Dfa, onward: NodeId, exact_masks: bool) -> NodeId:
        """Each edge that completes a match gets a twin, which leads to the dead end."""
        ended, dead_end = len(dfa.edges), self._dead_end(onward)
        twinned = ((*each, *((on, ended) for on, to in each if to in dfa.accepting)) for each in dfa.edges)
        return self._b.automaton(
            Dfa((*twinned, ((_ONWARD, ended + 1),), ()), dfa.accepting | {ended + 1}),
            spell=lambda members: dead_end if members == _ONWARD else self._b.chars(members),
            exact_masks=exact_masks,
        )

    def _after_gap(self, gap: NodeId, then: NodeId) -> NodeId:
        """In the sketch, the gap is a loop that runs on into `then`."""
        b = self._b
        if gap in (EMPTY, NOTHING):
            return b.seq(gap, then)
        loop = b.declare()
        rounds = [b.seq(step, loop) for step in self._steps(gap)]
        b.define(loop, b.alt(then, *rounds))
        return b.wrap(
            Sketched(b.seq(gap, then), loop if 0 in self._automata[gap].accepting else b.alt(*rounds))
        )

    def _find_steps(self, gap: NodeId) -> list[NodeId]:
        """Nodes of which the gap is a run: a blank, or a detour such as a comment, which all loops share."""
        dfa = self._automata[gap]
        resting, blanks = [0], CharSet()
        for state in resting:
            for members, target in dfa.edges[state]:
                if target in dfa.accepting and members & _BLANKS == members:
                    blanks |= members
                    resting += [target] * (target not in resting)

        def edges_of(state: int) -> list[tuple[CharSet, int]]:
            if state < 0:  # where a detour starts, as against where it ends
                return [(on, to) for on, to in dfa.edges[~state] if to not in resting or on - blanks]
            return [] if state in resting else list(dfa.edges[state])

        ends = dfa.accepting.union(resting)
        detours = (explore(~state, edges_of, ends.__contains__) for state in resting)
        sketched = (self._with_dead_end(each, self.letters, exact_masks=True) for each in detours)
        return [self._b.chars(blanks), *sketched]
