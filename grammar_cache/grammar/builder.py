"""Builds grammars. Equal parts are shared, and impossible ones collapse to `NOTHING`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os.path import commonprefix

from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.grammar import CheapestSentences, Grammar, finish
from grammar_cache.grammar.nodes import (
    Alt,
    Chars,
    Machine,
    Members,
    Node,
    NodeId,
    Relaxed,
    Repeat,
    Seq,
    Text,
    Texts,
    Wrapper,
)
from grammar_cache.grammar.routes import find_routes
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa, TooComplexError

MAX_NODES = 500_000
MAX_ROUTE_TABLE = 200_000
MAX_MASKED_TEXTS = 5_000
"""xgrammar is slow on a longer list, so its masks allow any run of its characters. The parser is exact."""
_MAX_SEPARATE_TEXTS = 16

NOTHING: NodeId = 0
EMPTY: NodeId = 1


class GrammarBuilder:
    def __init__(self, alphabet: CharSet, measure: Callable[[str], int]) -> None:
        """`alphabet` holds the characters that the model can spell, and `measure` counts a text's tokens."""
        self.alphabet = alphabet
        self._measure = measure
        self._nodes: list[Node] = [Alt(()), Seq(())]
        self._ids: dict[Node, NodeId] = {node: node_id for node_id, node in enumerate(self._nodes)}

    def _append(self, node: Node) -> NodeId:
        if len(self._nodes) >= MAX_NODES:
            raise ConstraintError(
                f"The constraint's grammar has more than the limit of {MAX_NODES:,} parts. Simplify it.",
                "constraint_too_large",
            )
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _shared(self, node: Node) -> NodeId:
        node_id = self._ids.get(node)
        if node_id is None:
            node_id = self._ids[node] = self._append(node)
        return node_id

    def declare(self) -> NodeId:
        """A node to `define` later, for recursion."""
        return self._append(Alt(()))

    def define(self, declared: NodeId, body: NodeId) -> None:
        self._nodes[declared] = Alt((body,))

    def chars(self, members: CharSet) -> NodeId:
        members &= self.alphabet
        return self._shared(Chars(members)) if members else NOTHING

    def can_spell(self, text: str) -> bool:
        return all(map(self.alphabet.has, set(text)))

    def text(self, text: str) -> NodeId:
        return self.framing(text) if self.can_spell(text) else NOTHING

    def framing(self, text: str) -> NodeId:
        """Fixed text of a call format. Unlike `text`, it may hold the stand-ins of control tokens."""
        return self._shared(Text(text)) if text else EMPTY

    def seq(self, *items: NodeId) -> NodeId:
        if NOTHING in items:
            return NOTHING
        kept = tuple(item for item in items if item != EMPTY)
        return kept[0] if len(kept) == 1 else self._shared(Seq(kept))

    def alt(self, *options: NodeId) -> NodeId:
        kept = tuple(dict.fromkeys(option for option in options if option != NOTHING))
        return kept[0] if len(kept) == 1 else self._shared(Alt(kept))

    def optional(self, item: NodeId) -> NodeId:
        return self.alt(EMPTY, item)

    def repeat(self, item: NodeId, least: int = 0, most: int | None = None) -> NodeId:
        if most is not None and most < least:
            return NOTHING
        if most == 0 or item in (EMPTY, NOTHING):
            return NOTHING if least and item == NOTHING else EMPTY
        if most == 1:
            return item if least else self.optional(item)
        return self._shared(Repeat(item, least, most))

    def indent(self, item: NodeId, most_per_scope: int, most: int) -> NodeId:
        return EMPTY if item == NOTHING else self._shared(Repeat(item, 0, most, most_per_scope))

    def one_of(self, texts: Iterable[str]) -> NodeId:
        """Any of `texts`, with shared prefixes spelled once, so that long lists stay quick to match."""
        distinct = dict.fromkeys(texts, EMPTY)
        if len(distinct) <= MAX_MASKED_TEXTS:
            return self.prefix_tree(distinct)
        unspellable = {each for each in set("".join(distinct)) if not self.alphabet.has(each)}
        ordered = tuple(sorted(text for text in distinct if text and unspellable.isdisjoint(text)))
        listed = self._append(Texts(ordered)) if ordered else NOTHING
        relaxed = self.wrap(Relaxed(listed, CharSet.of(set("".join(ordered)))))
        return self.optional(relaxed) if "" in distinct else relaxed

    def prefix_tree(
        self, following: Mapping[str, NodeId], spell: Callable[[str], NodeId] | None = None
    ) -> NodeId:
        """A trie of the keys of `following`, each followed by its node."""
        trie, spell = self.declare(), spell or self.text
        pending = [(trie, sorted(following), 0)]
        while pending:
            node_id, group, done = pending.pop()
            by_initial: dict[str, list[str]] = {}
            for text in group:
                by_initial.setdefault(text[done : done + 1], []).append(text)
            options = []
            for branch in by_initial.values():
                if len(branch) == 1:
                    options.append(self.seq(spell(branch[0][done:]), following[branch[0]]))
                    continue
                shared = commonprefix([branch[0], branch[-1]])  # noqa: RUF071 (these are not paths)
                pending.append((rest := self.declare(), branch, len(shared)))
                options.append(self.seq(spell(shared[done:]), rest))
            self._nodes[node_id] = Alt(tuple(options))
        return trie

    def alt_by_prefix(self, options: list[NodeId]) -> NodeId:
        """As `alt`, but the plain texts of a long list share their prefixes."""
        texts = {option: node.text for option in options if isinstance(node := self._nodes[option], Text)}
        if len(texts) <= _MAX_SEPARATE_TEXTS:
            return self.alt(*options)
        return self.alt(self.one_of(texts.values()), *(option for option in options if option not in texts))

    def automaton(
        self,
        dfa: Dfa,
        least: int = 0,
        most: int | None = None,
        spell: Callable[[CharSet], NodeId] | None = None,
        exact_masks: bool = False,
    ) -> NodeId:
        """The texts of `dfa` with `least` to `most` characters.

        `spell` gives the node for an edge's label.
        """
        sets = {members for outgoing in dfa.edges for members, _ in outgoing}
        labels = {members: (spell or self.chars)(members) for members in sorted(sets)}
        edges = tuple(
            tuple((labels[members], target) for members, target in outgoing if labels[members] != NOTHING)
            for outgoing in dfa.edges
        )
        if len(edges) == 1 and dfa.accepting:
            return self.repeat(edges[0][0][0] if edges[0] else NOTHING, least, most)
        machine = Machine(edges, dfa.accepting, 0, most, exact_masks)
        shortest = find_routes(machine, lambda _: 1)[0][0]
        if shortest is None:
            return NOTHING
        if least > shortest.length:
            if least * len(edges) > MAX_ROUTE_TABLE:
                raise TooComplexError("its least length is too great to combine with the pattern")
            machine = replace(machine, min=least)
        return self.machine(machine)

    def machine(self, node: Machine) -> NodeId:
        return self._shared(node)

    def members(self, node: Members) -> NodeId:
        required = sum(member.required for member in node.declared)
        is_too_many = node.max is not None and max(node.min, required) > node.max
        return NOTHING if is_too_many else self._shared(node)

    def wrap(self, node: Wrapper) -> NodeId:
        return NOTHING if node.body == NOTHING else self._shared(node)

    def satisfiable(self) -> set[NodeId]:
        """The nodes that have a finite sentence."""
        return set(CheapestSentences(self._nodes, self._measure).cost)

    def build(self, root: NodeId) -> Grammar | None:
        """Returns None if `root` has no finite sentence."""
        cheapest = CheapestSentences(self._nodes, self._measure)
        return finish(self._nodes, root, cheapest) if root in cheapest.cost else None
