"""Finds each leaf value of an answer, and where the model wrote it."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal

from grammar_cache.arguments.literal_reader import literal_to_json
from grammar_cache.arguments.reading import PYTHON_CONSTANTS, NewReader
from grammar_cache.constraint import Literals, Tags
from grammar_cache.errors import join_pointer
from grammar_cache.grammar.position import Mark
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.output.calls import reached_marks

END = "\0"
"""Stands for an EOS token, which is what closes a regex or choice answer."""
Kind = Literal["string", "number", "literal", "empty", "array", "object", "separator", "key"]

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|\[\s*]|\{\s*}|[][{},]|[\w.+-]+|(?=")', re.DOTALL)
_KINDS: dict[str, Kind] = {
    '"': "string",
    "[": "empty",
    "{": "empty",
    "t": "literal",
    "f": "literal",
    "n": "literal",
}


@dataclass(frozen=True)
class Leaf:
    """A leaf value, or the structure around one: a `key`, an item's `separator`, or a closing bracket."""

    pointer: str
    kind: Kind
    as_json: str
    start: int
    stop: int
    """`start` and `stop` are offsets in the answer's text, and include any quotes."""
    closer: str = ""
    """What ends a value that has no quotes of its own."""
    call: int | None = None
    read: Callable[[str], Any] = json.loads
    """Parses a text that could have stood in this leaf's place."""


def leaves_of(
    text: str, marks: tuple[Mark, ...], constraint: LoadedConstraint, is_cut: bool
) -> Iterator[Leaf]:
    """The answer's leaves, in order. If the answer `is_cut`, only the complete ones."""
    callables = constraint.callables
    marks = reached_marks(marks, text)
    if callables and marks:
        calls = [pair for pair in pairwise((*marks, Mark(None, len(text)))) if pair[0].label]
        for call, ((name, opens), (_, closes)) in enumerate(calls):
            reader, notation = callables.signatures[name or ""].new_reader, callables.format.arguments
            for leaf in _in_arguments(text[opens:closes], reader, notation, is_cut):
                yield replace(leaf, start=opens + leaf.start, stop=opens + leaf.stop, call=call)
    elif constraint.whole_answer:
        yield from json_leaves(text, len(callables.format.before_answer) if callables else 0, is_cut)
    elif constraint.is_one_value and not is_cut:
        yield Leaf("", "string", json.dumps(text), 0, len(text), END, read=str)


def json_leaves(text: str, start: int, is_cut: bool) -> Iterator[Leaf]:
    pointers, steps = [""], list[int | str | None]()  # in each open bracket: an index, a key, or no key yet
    for token in _TOKEN.finditer(text, start):
        if not (written := token[0]) or (is_cut and token.end() == len(text) and written[-1] not in '"]}'):
            return
        if written == ",":
            steps[-1] = steps[-1] + 1 if isinstance(steps[-1], int) else None
            if steps[-1]:
                yield Leaf(pointers[-1], "separator", written, *token.span())
        elif written in ("]", "}"):
            pointer, _ = pointers.pop(), steps.pop()
            yield Leaf(pointer, "array" if written == "]" else "object", written, *token.span())
        elif steps and steps[-1] is None:
            steps[-1] = key = json.loads(written)
            yield Leaf(join_pointer(pointers[-1], key), "key", written, *token.span())
        else:
            pointer = join_pointer(pointers[-1], str(steps[-1])) if steps else ""
            if written in ("[", "{"):
                pointers.append(pointer)
                steps.append(0 if written == "[" else None)
                if written == "[":
                    yield Leaf(pointer, "separator", written, *token.span())
            else:
                yield Leaf(pointer, _KINDS.get(written[0], "number"), written, *token.span())


def _in_arguments(
    text: str, new_reader: NewReader, notation: Tags | Literals | None, is_cut: bool
) -> Iterator[Leaf]:
    if notation is None:
        for leaf in json_leaves(text, 0, is_cut):
            yield leaf if leaf.pointer else replace(leaf, kind="object")
        return
    pieces = list(map(new_reader().feed, text))
    known_at = [stop for stop, piece in enumerate(pieces, 1) for _ in piece]
    """For each character of the JSON, how much of `text` the reader had consumed when it emitted that
    character.
    """
    stop = 0
    for leaf in json_leaves("".join(pieces), 0, is_cut):
        if leaf.kind == "key" or not leaf.pointer:
            continue
        if isinstance(notation, Tags):
            leaf = _in_tags(leaf, text, known_at[leaf.stop - 1], notation)
        else:
            leaf = _in_literals(leaf, text, known_at[leaf.start], known_at[leaf.stop - 1], notation)
        yield leaf
        stop = leaf.stop + len(leaf.closer)
    if not is_cut:  # the text after the last value stands for the closing brace
        yield Leaf("", "object", "}", stop, len(text))


def _in_tags(leaf: Leaf, text: str, known: int, tags: Tags) -> Leaf:
    if leaf.pointer.count("/") > 1 or leaf.kind in (
        "empty",
        "array",
        "object",
        "separator",
    ):  # these are written as JSON inside the tag
        start = text.rindex(leaf.as_json, 0, known)
        return replace(leaf, start=start, stop=start + len(leaf.as_json))
    is_string, stop = leaf.kind == "string", known - len(tags.after_value)
    length = len(json.loads(leaf.as_json) if is_string else leaf.as_json)
    read = partial(_read_bare, is_string)
    return replace(leaf, start=stop - length, stop=stop, closer=tags.after_value, read=read)


def _read_bare(is_string: bool, text: str) -> Any:
    written = PYTHON_CONSTANTS.get(text, text)
    try:
        return text if is_string and written != "null" else json.loads(written, parse_constant=str)
    except ValueError:
        return text


def _in_literals(leaf: Leaf, text: str, begun: int, known: int, literals: Literals) -> Leaf:
    if leaf.kind in ("number", "literal"):  # the reader emitted it only at the punctuation after it
        stop = len(text[: known - 1].rstrip())
        start = stop - len(leaf.as_json)
    else:
        start, stop = begun - (len(literals.raw_quote or '"') if leaf.kind == "string" else 1), known
    return replace(
        leaf, start=start, stop=stop, read=lambda each: json.loads(literal_to_json(literals, each))
    )
