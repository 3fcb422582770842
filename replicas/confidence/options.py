"""The values that the constraint would have allowed in a leaf's place, if they are a short list."""

from typing import Any

from grammar_cache.grammar.nodes import Excerpts, Machine, Relaxed, Repeat, Scope, Texts
from grammar_cache.grammar.parser import Parser
from grammar_cache.grammar.position import Frame, Position
from grammar_cache.guiding.cursor import WHITESPACE, Cursor
from grammar_cache.regular.charset import CharSet
from grammar_cache.schema.values import plainest
from replicas.confidence.equivalent_tokens import NUMBER_CHARACTERS
from replicas.confidence.leaves import END, Leaf

MAX_OPTIONS = 256
_NO_VALUE_STARTS = WHITESPACE | CharSet.of("]")


def options_at(cursor: Cursor, leaf: Leaf) -> dict[str, Any]:
    """Maps each allowed spelling to its value. Empty unless the leaf is an enum, a boolean or a choice."""
    parser, start = cursor.parser, cursor.position
    nodes = parser.grammar.nodes
    for node in map(nodes.__getitem__, parser.next_nodes(start)):
        if isinstance(node, Scope) or (isinstance(node, Relaxed) and not isinstance(nodes[node.body], Texts)):
            return {}
    options: dict[str, Any] = {}
    pending, outer = [("", start)], start.frames() if start.length else set()
    while pending:
        text, position = pending.pop()
        is_whole, following = _state_of(parser, leaf, text, position)
        if is_whole:
            options[text.removesuffix(leaf.closer)] = plainest(leaf.read(text.removesuffix(leaf.closer)))
        is_too_many = len(options) + len(pending) + following.size > MAX_OPTIONS
        if is_too_many or (following and text and _is_open_ended(parser, position, outer)):
            return {}
        steps = ((text + each, parser.read(position, each)) for each in following.characters())
        pending += (step for step in steps if step[1].alive)
    return options


def _state_of(parser: Parser, leaf: Leaf, text: str, position: Position) -> tuple[bool, CharSet]:
    """Whether `text` is a whole value, and the characters that may extend it."""
    following = parser.next_characters(position)
    if leaf.closer == END:
        return position.complete, following
    if leaf.closer:
        return (True, CharSet()) if text.endswith(leaf.closer) else (False, following)
    if not text:
        return False, following - _NO_VALUE_STARTS
    if text[0] in NUMBER_CHARACTERS:
        digits = following & CharSet.of(NUMBER_CHARACTERS)
        return position.complete or following != digits, digits
    try:
        leaf.read(text)
    except ValueError:
        return False, following
    return True, CharSet()


def _is_open_ended(parser: Parser, position: Position, outer: set[Frame]) -> bool:
    inside = (parser.grammar.nodes[node_id] for node_id, _, frame in position.threads if frame not in outer)
    return any(isinstance(node, Repeat | Machine | Excerpts) for node in inside)
