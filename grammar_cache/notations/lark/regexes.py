"""Reads a Lark regex, with what Python's `re` makes of it beyond the texts that it can match."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, chain

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.determinize import determinize
from grammar_cache.regular.reader import PatternError, read_pattern
from grammar_cache.regular.syntax import Backreference, Concat, Either, Group, Look, Loop, Pattern

_TOKEN = re.compile(r"\\[pPu]\{[^}]*\}|\\.|\[(?:[^\]\\]|\\.)*+\]|.", re.DOTALL)


class LarkRegex:
    def __init__(self, source: str, flags: str) -> None:
        # `u` asks for what always holds, and `m` changes only anchors, which are refused.
        if unsupported := flags.strip("isum"):
            raise PatternError(f"the flag '{unsupported[0]}' is not supported")
        self._tokens = _TOKEN.findall(source)
        parts = list(_parts(read_pattern(source, flags)))
        # In Lark an assertion can see the text around its terminal, which a grammar cannot.
        if any(isinstance(part, Look | Backreference) for part in parts):
            raise PatternError("anchors, word boundaries, lookarounds and backreferences are not supported")
        self.is_lazy = any(isinstance(part, Loop) and part.lazy for part in parts)

    def differences(self) -> tuple[CharSet, CharSet]:
        """The characters that only Python may match somewhere in it, and those that only we may."""
        theirs, ours = [], []
        for token in self._tokens:
            for shorthand in [token] if token == "." else re.findall(r"\\.", token):
                if shorthand == "." or shorthand[1] in "dswDSW":
                    only_theirs, only_ours = _differences(shorthand)[:: -1 if token.startswith("[^") else 1]
                    theirs.append(only_theirs)
                    ours.append(only_ours)
        return CharSet.union(theirs), CharSet.union(ours)


def has_bare_alternatives(source: str) -> bool:
    """Whether a `|` stands outside all groups, as in `a|b`."""
    tokens = _TOKEN.findall(source)
    depths = accumulate((token == "(") - (token == ")") for token in tokens)
    return any(token == "|" and not depth for token, depth in zip(tokens, depths, strict=True))


@cache
def _differences(shorthand: str) -> tuple[CharSet, CharSet]:
    theirs = CharSet.matching(re.compile(f"{shorthand}+").finditer)
    ours = CharSet.union(members for members, _ in determinize(read_pattern(shorthand)).edges[0])
    return theirs - ours, ours - theirs


def _parts(pattern: Pattern) -> Iterator[Pattern]:
    yield pattern
    match pattern:
        case Concat(parts) | Either(parts):
            yield from chain.from_iterable(map(_parts, parts))
        case Group(body) | Loop(body):
            yield from _parts(body)
