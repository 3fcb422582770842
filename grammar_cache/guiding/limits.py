"""Tells a token that only a limit of ours bars from one that the caller's constraint bars."""

import re

from grammar_cache.grammar.nodes import Narrowed
from grammar_cache.guiding.judge import Judge


def is_past_our_limits(judge: Judge, token_id: int) -> bool:
    """Whether a refused token breaks only a limit of ours: nesting depth, or a narrowed format."""
    here, token = judge.state.last, judge.vocabulary.tokens[token_id]
    if (after := here.cursor.after(token)).alive:
        return judge.nests_too_deep(after)
    if here.json:
        string = here.json.word[1:] if here.json.word.startswith('"') else None
    else:
        opened = here.cursor.open_string()
        string = opened and here.cursor.position.text_from(opened[0])
    if string is None:
        return False
    nodes = here.cursor.parser.grammar.nodes
    around = (
        nodes.get(node_id) for frame in here.cursor.position.frames() for node_id, _, _ in frame.callers
    )
    text = string + token.decode(errors="replace")
    return any(isinstance(node, Narrowed) and re.match(node.beyond, text, re.DOTALL) for node in around)
