"""Reads a Lark regex, with what Python's `re` makes of it beyond the texts that it can match."""

import re
import sys
from collections.abc import Iterator
from functools import cache

from grammar_cache.notations.lark_matching import LazyLoop
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.determinize import determinize
from grammar_cache.regular.reader import PatternError, read_pattern
from grammar_cache.regular.syntax import Concat, Either, Group, Loop, Pattern

_QUANTIFIER = r"(?:[*+?]|\{\d+(?:,\d*)?\})(\??)"
_TOKEN = re.compile(rf"\\[pPu]\{{[^}}]*\}}|\\.|\[(?:[^\]\\]|\\.)*+\]|\(\?|{_QUANTIFIER}|.", re.DOTALL)


class LarkRegex:
    def __init__(self, source: str, flags: str) -> None:
        # `u` asks for what always holds, and `m` changes only anchors, which are refused.
        if unsupported := flags.strip("isum"):
            raise PatternError(f"the flag '{unsupported[0]}' is not supported")
        self._tokens = [token[0] for token in _TOKEN.finditer(source)]
        laziness = [bool(token[1]) for token in _TOKEN.finditer(source) if token[1] is not None]
        self.is_lazy = any(laziness)
        self.pattern = _with_laziness(read_pattern(source, flags), iter(laziness))

    @property
    def has_bare_alternatives(self) -> bool:
        depth = 0
        for token in self._tokens:
            depth += token.startswith("(") - (token == ")")
            if token == "|" and not depth:
                return True
        return False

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


@cache
def _differences(shorthand: str) -> tuple[CharSet, CharSet]:
    runs = re.finditer(f"{shorthand}+", "".join(map(chr, range(sys.maxunicode + 1))))
    theirs = CharSet.from_ranges((run.start(), run.end() - 1) for run in runs)
    ours = CharSet.union(members for members, _ in determinize(read_pattern(shorthand)).edges[0])
    return theirs - ours, ours - theirs


def _with_laziness(pattern: Pattern, laziness: Iterator[bool]) -> Pattern:
    """`laziness` tells of each quantifier in the order of the source, where it follows its body."""
    match pattern:
        case CharSet():
            return pattern
        case Concat(parts) | Either(parts):
            return type(pattern)(tuple(_with_laziness(part, laziness) for part in parts))
        case Group(body):
            return _with_laziness(body, laziness)
        case Loop(body, least, most):
            body = _with_laziness(body, laziness)
            return (LazyLoop if next(laziness) else Loop)(body, least, most)
    # In Lark an assertion can see the text around its terminal, which a grammar cannot.
    raise PatternError("anchors, word boundaries, lookarounds and backreferences are not supported")
