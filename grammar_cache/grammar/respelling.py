"""Copies a grammar with each character respelled, for example escaped to stand inside a quoted string."""

from collections.abc import Callable
from dataclasses import replace

from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.grammar import Grammar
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
    Texts,
)
from grammar_cache.regular.charset import CharSet


def respell(b: GrammarBuilder, grammar: Grammar, spell: Callable[[CharSet], NodeId]) -> NodeId:
    """`grammar` must hold no JSON Schema, whose checks would then read the wrong text."""
    nodes = grammar.nodes
    copies = {
        old: spell(node.members) if isinstance(node, Chars) else b.declare() for old, node in nodes.items()
    }

    def text(written: str) -> NodeId:
        return b.seq(*(spell(CharSet.of(each)) for each in written))

    def copy(node: Node) -> NodeId:
        match node:
            case Text(written):
                return text(written)
            case Texts(texts):
                return b.prefix_tree(dict.fromkeys(texts, text("")), text)
            case Seq(items):
                return b.seq(*(copies[each] for each in items))
            case Alt(options):
                return b.alt(*(copies[each] for each in options))
            case Repeat(item, least, most):
                return b.repeat(copies[item], least, most)
            case Machine(edges):
                respelled = tuple(tuple((copies[label], to) for label, to in each) for each in edges)
                return b.machine(replace(node, edges=respelled))
            case Approximated(body, approximation):
                return b.wrap(Approximated(copies[body], copies[approximation]))
            case Relaxed(body):
                return copies[body]
        raise TypeError(f"A {type(node).__name__} cannot be respelled.")

    for old, node in nodes.items():
        if not isinstance(node, Chars):
            b.define(copies[old], copy(node))
    return copies[grammar.root]
