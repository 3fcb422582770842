"""Binds the quote nodes of a cached grammar to the text of one request."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.endings import Endings
from grammar_cache.grammar.grammar import CheapestSentences, Grammar, finish
from grammar_cache.grammar.nodes import (
    Alt,
    Approximated,
    Checked,
    Excerpts,
    Node,
    NodeId,
    Numeral,
    Quote,
    QuotedReading,
    TextTree,
    Wrapper,
    children,
)
from grammar_cache.grammar.parser import Parser
from grammar_cache.quoting.text_index import TextIndex
from grammar_cache.quoting.trees import ExcerptTree, ReadingTree
from grammar_cache.regular.charset import CharSet

MAX_CHARACTERS = 1_000_000
MAX_WORK = 4_000_000
"""The limit on steps through the text, for all of a request's quotes. A quote with no match reads it all."""

_NOTHING = Alt(())
_CODE = "nothing_to_quote"


def quotes_of(grammar: Grammar) -> dict[NodeId, Quote | QuotedReading]:
    return {i: node for i, node in grammar.nodes.items() if isinstance(node, Quote | QuotedReading)}


def bind_quotes(
    grammar: Grammar, texts: Sequence[str], alphabet: CharSet, measure: Callable[[str], int]
) -> Grammar:
    """A copy of `grammar` whose quotes allow only what `texts` hold. It serves the parser, not the masks.

    An optional quote that nothing in the text fits is left out.
    """
    nodes: list[Node] = [_NOTHING] * (max(grammar.nodes) + 1)
    for node_id, node in grammar.nodes.items():
        nodes[node_id] = Wrapper(node.body) if isinstance(node, Approximated) else node
    quotes = quotes_of(grammar)
    for node_id, tree in _trees(grammar, texts, alphabet):
        nodes[node_id] = Excerpts(tree) if tree.steps(0) else _NOTHING
        if tree.steps(0) and (numeral := _numeral_in(grammar, node_id)):
            # Keep the `Numeral` node, so that the guide still turns a model's 1,250 into 1250.
            nodes.append(nodes[node_id])
            nodes[node_id] = replace(numeral, body=len(nodes) - 1, is_quote=True)
    # A check's witness was invented without the text, so the shortest sentence must take its place.
    unproven = {
        i: node for i in _ancestors(grammar, quotes) if isinstance(node := nodes[i], Checked) and node.witness
    }
    for node_id, node in unproven.items():
        nodes[node_id] = replace(node, witness=None)
    if grammar.root not in (cheapest := CheapestSentences(nodes, measure)).cost:
        unmet = [node.pointer for i, node in quotes.items() if nodes[i] is _NOTHING]
        raise ConstraintError(
            f"Nothing in the request's user or tool messages fits the quote at {' or '.join(unmet[:3])}. "
            "Make it optional or nullable, or loosen its other keywords.",
            _CODE,
        )
    bound = finish(nodes, grammar.root, cheapest)
    _require_valid_shortest(bound, [node for i, node in unproven.items() if i in bound.nodes], measure)
    return bound


def _trees(grammar: Grammar, texts: Sequence[str], alphabet: CharSet) -> Iterator[tuple[NodeId, TextTree]]:
    """The tree of values for each quote. Quotes that differ only in their pointers share a tree."""
    size, quotes = sum(map(len, texts)), quotes_of(grammar)
    if not any(map(str.strip, texts)):
        raise ConstraintError(
            f"The quote at {next(iter(quotes.values())).pointer} has no text to come from. An image cannot "
            "be quoted: send text in a user or tool message, within any `source_spans` and truncation.",
            _CODE,
        )
    if size > MAX_CHARACTERS:
        raise _too_long(size, f"the limit is {MAX_CHARACTERS:,}")
    source, work = TextIndex(texts, alphabet), 0
    trees: dict[Node, ExcerptTree | ReadingTree] = {}
    for node_id, node in quotes.items():
        if (kind := replace(node, pointer="")) not in trees:
            if work > MAX_WORK:
                raise _too_long(size, "that is too many to search for so many kinds of quote")
            trees[kind] = tree = _tree(grammar, node, source)
            if tree.steps(0):
                tree.shortest_rest(0)
            work += tree.work
        yield node_id, trees[kind]


def _tree(grammar: Grammar, node: Quote | QuotedReading, source: TextIndex) -> ExcerptTree | ReadingTree:
    if isinstance(node, Quote):
        return ExcerptTree(node, source.graph)
    readings = source.numbers if node.kind == "number" else source.dates
    return ReadingTree(readings, Parser(replace(grammar, root=node.body)).accepts)


def _too_long(size: int, problem: str) -> ConstraintError:
    return ConstraintError(
        f"The text to quote from has {size:,} characters, and {problem}. "
        "Send less text, or narrow it with `source_spans`.",
        "too_much_to_quote",
    )


def _numeral_in(grammar: Grammar, node_id: NodeId) -> Numeral | None:
    node = grammar.nodes[node_id]
    while isinstance(node, QuotedReading | Checked):
        node = grammar.nodes[node.body]
    return node if isinstance(node, Numeral) else None


def _ancestors(grammar: Grammar, inner: Iterable[NodeId]) -> set[NodeId]:
    """The ancestors of the nodes `inner`."""
    parents: dict[NodeId, list[NodeId]] = {}
    for node_id, node in grammar.nodes.items():
        for child in children(node):
            parents.setdefault(child, []).append(node_id)
    found, pending = set[NodeId](), list(inner)
    while pending:
        pending += (new := set(parents.get(pending.pop(), ())) - found)
        found |= new
    return found


def _require_valid_shortest(grammar: Grammar, checked: list[Checked], measure: Callable[[str], int]) -> None:
    endings = Endings(Parser(grammar), measure)
    if not all(node.check.passes(endings.shortest(node.body)) for node in checked):
        raise ConstraintError(
            "A quote stands in a value that is checked as a whole, as under 'uniqueItems' with 'minItems', "
            "and no valid value was found in the text. Remove 'x-quote', or the checked keyword.",
            _CODE,
        )
