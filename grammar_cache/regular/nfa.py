"""Thompson's construction: a pattern as a program of instructions, which threads step through."""

from dataclasses import dataclass
from typing import cast

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import TooComplexError
from grammar_cache.regular.syntax import Backreference, Concat, Either, Group, Look, Loop, Pattern

MAX_INSTRUCTIONS = 20_000
MAX_THREAD_STEPS = 500_000

# Every program has two accepting instructions: a match of the whole text, and a match that any text may
# follow.
MATCHED, MATCHED_PREFIX = 0, 1


@dataclass
class Consume:
    members: CharSet
    then: int


@dataclass
class Fork:
    targets: list[int]
    """The instructions to go on with, in order of preference."""
    loop_exit: int | None = None
    """If the fork starts an unbounded loop, the instruction after the loop."""


@dataclass
class Assert:
    look: Look
    subject: int
    """The first instruction of a lookahead's body, or a lookbehind's index in `Nfa.lookbehinds`."""
    then: int


class Nfa:
    def __init__(self, pattern: Pattern) -> None:
        self.code: list[Consume | Fork | Assert | None] = [None, None]
        self.lookbehinds: dict[Pattern, int] = {}
        self.start = self._emit(pattern, MATCHED)
        self._steps = 0

    def count_steps(self, steps: int) -> None:
        """Bounds the work of turning the program into a deterministic automaton."""
        self._steps += steps
        if self._steps > MAX_THREAD_STEPS:
            raise TooComplexError("its automaton takes too long to build")

    def _add(self, instruction: Consume | Fork | Assert) -> int:
        if len(self.code) > MAX_INSTRUCTIONS:
            raise TooComplexError(f"it unrolls to more than {MAX_INSTRUCTIONS:,} steps")
        self.code.append(instruction)
        return len(self.code) - 1

    def _emit(self, pattern: Pattern, then: int) -> int:
        match pattern:
            case CharSet():
                return self._add(Consume(pattern, then))
            case Group(body):
                return self._emit(body, then)
            case Concat(parts):
                for part in reversed(parts):
                    then = self._emit(part, then)
                return then if parts else self._add(Fork([then]))
            case Either(options) if all(isinstance(option, CharSet) for option in options):
                return self._emit(CharSet.union(cast(tuple[CharSet, ...], options)), then)
            case Either(options):
                return self._add(Fork([self._emit(option, then) for option in options]))
            case Loop():
                return self._emit_loop(pattern, then)
            case Look(body, ahead=True):
                return self._add(Assert(pattern, self._emit(body, MATCHED_PREFIX), then))
            case Look(body):
                number = self.lookbehinds.setdefault(body, len(self.lookbehinds))
                return self._add(Assert(pattern, number, then))
            case Backreference():
                raise TooComplexError("it has a backreference")

    def _emit_loop(self, loop: Loop, then: int) -> int:
        order = -1 if loop.lazy else 1
        if loop.max is None:
            start = self._add(again := Fork([], loop_exit=then))
            again.targets += [self._emit(loop.body, start), then][::order]
        else:
            start = then if loop.max else self._add(Fork([then]))
            for _ in range(loop.max - loop.min):
                start = self._add(Fork([self._emit(loop.body, start), then][::order]))
        for _ in range(loop.min):
            start = self._emit(loop.body, start)
        return start
