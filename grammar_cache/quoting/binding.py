"""Gives a shared grammar's quotes one request's text to copy from."""

from collections.abc import Callable, Sequence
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
    Quote,
    Wrapper,
    children,
)
from grammar_cache.grammar.parser import Parser
from grammar_cache.quoting.excerpts import ExcerptTree, Source

_NOTHING = Alt(())
_CODE = "nothing_to_quote"


def bind_quotes(grammar: Grammar, source: Source, measure: Callable[[str], int]) -> Grammar:
    """An optional quote that nothing fits is left out. The result is for parsing, and not for masks."""
    nodes: list[Node] = [_NOTHING] * (max(grammar.nodes) + 1)
    for node_id, node in grammar.nodes.items():
        if isinstance(node, Quote):
            node = Excerpts(tree) if (tree := ExcerptTree(node, source)).steps(0) else _NOTHING
        nodes[node_id] = Wrapper(node.body) if isinstance(node, Approximated) else node
    quotes = [node_id for node_id, node in grammar.nodes.items() if isinstance(node, Quote)]
    # A known valid value was made up without the text, so the shortest must take its place.
    unproven = {
        i: node for i in _holding(grammar, quotes) if isinstance(node := nodes[i], Checked) and node.witness
    }
    for node_id, node in unproven.items():
        nodes[node_id] = replace(node, witness=None)
    if grammar.root not in (cheapest := CheapestSentences(nodes, measure)).cost:
        unmet = [
            node.pointer
            for i in quotes
            if nodes[i] is _NOTHING and isinstance(node := grammar.nodes[i], Quote)
        ]
        raise ConstraintError(
            f"Nothing in the request's user or tool messages fits the quote at {' or '.join(unmet[:3])}. "
            "Make it optional or nullable, or loosen its length or pattern.",
            _CODE,
        )
    bound = finish(nodes, grammar.root, cheapest)
    _require_valid_shortest(bound, [node for i, node in unproven.items() if i in bound.nodes], measure)
    return bound


def _holding(grammar: Grammar, inner: Sequence[NodeId]) -> set[NodeId]:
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
