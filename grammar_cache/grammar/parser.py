"""The exact parser. xgrammar's bitmasks allow too many tokens, and this parser has the last word.

This is an Earley parser that keeps no chart. A thread (an Earley item) points at the frame of its node, and a
frame points at the threads that wait for it. A position is therefore immutable: to try a token or to roll
back, keep the older position.

Most steps depend neither on their offset nor on the text before. Such a step is cached and its frames are
shared, so later answers under the same grammar only look it up.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple, cast

from grammar_cache.errors import ConstraintError
from grammar_cache.grammar import texts
from grammar_cache.grammar.grammar import Grammar, leading
from grammar_cache.grammar.members import MemberRules
from grammar_cache.grammar.nodes import (
    Alt,
    Announced,
    Chars,
    Checked,
    Embedded,
    Excerpts,
    Machine,
    Marked,
    Members,
    Node,
    NodeId,
    Quoted,
    Repeat,
    Scope,
    Seq,
    Text,
    Texts,
    Wrapper,
)
from grammar_cache.grammar.position import (
    EmbeddedSpan,
    Frame,
    Mark,
    Position,
    Siblings,
    Thread,
    Threads,
    Trail,
)
from grammar_cache.grammar.routes import route_from
from grammar_cache.regular.charset import CharSet

MAX_THREADS = 20_000
"""The limit for one character. Only a highly ambiguous grammar comes near it."""


class _Transitions(NamedTuple):
    """What can happen at one point of progress in one node."""

    moves: tuple[tuple[tuple[int, ...], NodeId | None, int], ...]
    """Each move's characters (as `CharSet.edges`), the child it enters if any, and the next progress."""
    skip: int | None
    """The progress after passing over a child that may be empty."""
    may_end: bool


ACCEPT: NodeId = -1
"""The node of the thread that waits for the root."""
_MAX_STATES_PER_NODE = 32
_WATCHED = (Checked, Marked, Embedded)
_STEPS_PER_ANSWER = 256
_MAX_STEPS = 8192
_MAX_SHARED_THREADS = 32


class Parser:
    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._table: dict[tuple[NodeId, int], _Transitions] = {}
        self._member_rules: dict[NodeId, MemberRules] = {}
        has_checks = any(type(node) is Checked for node in grammar.nodes.values())
        self._unshareable = (*_WATCHED, Announced, Quoted, *[Scope] * has_checks)
        """The node types whose offset matters, so their frames are not shared.

        Checks tell scopes by offset.
        """
        self._steps: dict[tuple[tuple[Thread, ...], Hashable], tuple[Threads, bool]] = {}
        """Cached steps, keyed by the threads that take a character, and by its code or its moves."""
        self.max_steps = _STEPS_PER_ANSWER
        """The step cache's size. It grows with each answer, so a grammar that is used once stays small."""

    def start(self) -> Position:
        self.max_steps = min(self.max_steps + _STEPS_PER_ANSWER, _MAX_STEPS)
        return Position(
            self._first_threads, not self.grammar.cost[self.grammar.root], 0, None, None, Siblings()
        )

    @cached_property
    def _first_threads(self) -> Threads:
        outside, root = Frame(0, (0, 0)), self.grammar.root
        frame, threads = self._enter(root, 0, outside)
        frame.callers.append((ACCEPT, 0, outside))
        frame.is_shared = type(self.grammar.nodes[root]) not in self._unshareable
        return Threads(threads)

    def read(self, before: Position, text: str) -> Position:
        """The position after `text`. Reading stops at the first character that does not fit."""
        trail = Trail(before.trail, before.length, text)
        reached = before.threads, before.complete, before.length, before.failed_check
        now = Position(*reached, trail, before.siblings, before.marks, before.embedded)
        for character in text:
            if bisect_right(now.threads.unchanged_by, ord(character)) & 1:
                now.length += 1
            elif not self._step(now, ord(character), trail):
                break
        return now

    def _step(self, now: Position, code: int, trail: Trail) -> bool:
        """Returns whether the character fits."""
        before, takers = now.threads, self._takers(now.threads, code)
        if known := self._steps.get((takers, code)):
            (now.threads, now.complete), now.failed_check = known, None
            now.length += 1
            return True
        was_plain, was_complete = now.failed_check is None, now.complete
        landed, entered, moves = self._consume(now, takers, code)
        stays = len(landed) == 1 and landed[0] in before
        now.length += 1
        now.complete = False
        if landed:
            now.failed_check = None
        if not self._settle(landed, now, trail):
            return now.alive
        if stays and was_plain and now.threads == before and now.complete == was_complete:
            now.threads, before.unchanged_by = before, self._self_loop_characters(before, code)
        elif now.alive and self._may_share(takers, entered, now.threads):
            if len(self._steps) >= self.max_steps:
                self._steps.clear()
            for frame in entered.values():
                frame.is_shared = True
            # Keyed by moves too, or each digit would start a number with its own frames, and each letter a
            # string.
            known = self._steps.setdefault((takers, moves), (now.threads, now.complete))
            self._steps[takers, code], now.threads = known, known[0]
        return now.alive

    def _takers(self, threads: Threads, code: int) -> tuple[Thread, ...]:
        takers = []
        for thread in threads:
            for move in (self._table.get(thread[:2]) or self._transitions(*thread[:2])).moves:
                if bisect_right(move[0], code) & 1:
                    takers.append(thread)
                    break
        return tuple(takers)

    def _may_share(self, takers: tuple[Thread, ...], entered: dict[NodeId, Frame], after: Threads) -> bool:
        return (
            len(takers) + len(entered) + len(after) <= _MAX_SHARED_THREADS
            and all(frame.is_shared for _, _, frame in takers)
            and not any(type(self.grammar.nodes[node_id]) in self._unshareable for node_id in entered)
        )

    def _self_loop_characters(self, threads: Threads, code: int) -> tuple[int, ...]:
        """The characters whose only move is the one that `code` makes. Empty if that move enters a node."""
        moves = [
            move for node_id, progress, _ in threads for move in self._transitions(node_id, progress).moves
        ]
        made = [move for move in moves if bisect_right(move[0], code) & 1]
        if made[1:] or made[0][1] is not None:
            return ()
        return (
            CharSet(made[0][0]) - CharSet.union(CharSet(move[0]) for move in moves if move is not made[0])
        ).edges

    def accepts(self, text: str) -> bool:
        return self.read(self.start(), text).complete

    def next_characters(self, position: Position) -> CharSet:
        if (threads := position.threads).following is None:
            entries = (self._transitions(node_id, progress) for node_id, progress, _ in threads)
            threads.following = CharSet.union(
                CharSet(edges) for entry in entries for edges, _, _ in entry.moves
            )
        return threads.following

    def next_nodes(self, position: Position) -> set[NodeId]:
        """The nodes that the next character may start, at every depth."""
        grammar, reached = self.grammar, set[NodeId]()
        entries = (self._transitions(node_id, progress) for node_id, progress, _ in position.threads)
        pending = {child for entry in entries for _, child, _ in entry.moves if child is not None}
        pending |= set() if position.length else {grammar.root}
        while pending:
            reached.add(node_id := pending.pop())
            pending |= {
                *leading(grammar.nodes[node_id], grammar.cost, grammar.routes.get(node_id, []))
            } - reached
        return reached

    def _consume(
        self, position: Position, takers: tuple[Thread, ...], code: int
    ) -> tuple[list[Thread], dict[NodeId, Frame], Hashable]:
        """Enters every node that can start with the character.

        Returns the threads that took the character, the new frames, and the moves that were made.
        """
        table, nodes, offset = self._table, self.grammar.nodes, position.length
        landed, made = [], []
        entered: dict[NodeId, Frame] = {}
        pending = list(takers)
        any_checking = False
        while pending:
            node_id, progress, frame = pending.pop()
            for edges, child, after in (
                table.get((node_id, progress)) or self._transitions(node_id, progress)
            ).moves:
                if not bisect_right(edges, code) & 1:
                    continue
                made.append((node_id, progress, child, after))
                if child is None:
                    landed.append((node_id, after, frame))
                    continue
                callee = entered.get(child)
                if callee is None:
                    callee, inside = self._enter(child, offset, frame)
                    entered[child] = callee
                    pending += inside
                    if type(node := nodes[child]) is Announced:
                        position.marks += (Mark(node.label, offset),)
                callee.callers.append((node_id, after, frame))
                any_checking = any_checking or callee.checking or frame.checking
        if any_checking:
            _pass_down_checking(list(entered.values()))
        return landed, entered, tuple(made)

    def _settle(self, pending: list[Thread], position: Position, trail: Trail) -> bool:
        """Completes every node that may end here, and leaves the surviving threads in `position`.

        Returns whether the step can be cached: it completed no `Checked`, `Marked` or `Embedded` node.
        """
        table, nodes = self._table, self.grammar.nodes
        seen: set[Thread] = set()
        position.threads = waiting = Threads()
        resumed, is_plain = len(pending), True
        while pending:
            thread = pending.pop()
            if thread in seen:
                continue
            seen.add(thread)
            node_id, progress, frame = thread
            if node_id == ACCEPT:
                position.complete = True
                continue
            moves, skip, may_end = table.get((node_id, progress)) or self._transitions(node_id, progress)
            if moves:
                waiting.append(thread)
            if skip is not None:
                pending.append((node_id, skip, frame))
            if may_end:
                node = nodes[node_id]
                is_plain = is_plain and type(node) not in _WATCHED
                if type(node) is Marked:
                    position.marks += (Mark(node.label, position.length),)
                    position.complete = False
                    pending, seen = [], set()
                    waiting.clear()
                elif type(node) is Embedded:
                    position.embedded = EmbeddedSpan(node, frame.start, position.length, position.embedded)
                if type(node) is not Checked or _passes(node, frame, position, trail):
                    pending += (exits := self.exits(frame))
                    resumed += len(exits)  # duplicates count too: under ambiguity they are most of the work
                    if resumed > MAX_THREADS:
                        raise _too_ambiguous()
        if len(seen) > MAX_THREADS:
            raise _too_ambiguous()
        return is_plain

    def exits(self, frame: Frame) -> list[Thread]:
        """The frame's callers, with tail calls passed through, so that right recursion stays linear."""
        if frame.exits:
            return frame.exits
        exits: dict[Thread, None] = {}
        seen = {frame}
        pending = list(frame.callers)
        visited = 0
        while pending:
            node_id, progress, outer = caller = pending.pop()
            if node_id == ACCEPT or self._has_work_left(node_id, progress):
                exits[caller] = None
            elif outer not in seen:
                seen.add(outer)
                # Cached exits must come in the order that the callers would have given.
                pending += (onward := outer.exits[::-1] if outer.exits else outer.callers)
                visited += len(onward)
                if visited > MAX_THREADS:
                    raise _too_ambiguous()
        frame.exits = list(exits)
        return frame.exits

    def _has_work_left(self, node_id: NodeId, progress: int) -> bool:
        moves, skip, _ = self._transitions(node_id, progress)
        is_watched = type(self.grammar.nodes[node_id]) in _WATCHED
        return bool(moves) or skip is not None or is_watched

    def _enter(self, node_id: NodeId, offset: int, outer: Frame) -> tuple[Frame, list[Thread]]:
        node, depth = self.grammar.nodes[node_id], outer.scope[1]
        frame = Frame(offset, (offset, depth + 1) if type(node) is Scope else outer.scope)
        frame.checking = type(node) is Checked
        progress: int | None = 0
        if type(node) is Repeat and node.max and node.max_per_scope:
            progress = max(node.max - node.max_per_scope * depth, 0)  # start the count part-way to `max`
        threads = []
        while progress is not None:
            threads.append((node_id, progress, frame))
            progress = (self._table.get((node_id, progress)) or self._transitions(node_id, progress)).skip
        return frame, threads

    def _transitions(self, node_id: NodeId, progress: int) -> _Transitions:
        entry = self._table.get((node_id, progress))
        if entry is None:
            if len(self._table) > 1024 + _MAX_STATES_PER_NODE * len(self.grammar.nodes):
                self._table.clear()
            entry = self._describe(node_id, self.grammar.nodes[node_id], progress)
            self._table[node_id, progress] = entry
        return entry

    def member_rules(self, node_id: NodeId) -> MemberRules:
        if node_id not in self._member_rules:
            node = cast(Members, self.grammar.nodes[node_id])
            self._member_rules[node_id] = MemberRules(node, self.grammar.cost)
        return self._member_rules[node_id]

    def _describe(self, node_id: NodeId, node: Node, progress: int) -> _Transitions:
        steps: list[tuple[NodeId | str, int]] = []
        skip = None
        match node:
            case Text(text) if progress < len(text):
                code = ord(text[progress])
                return _Transitions((((code, code + 1), None, progress + 1),), None, False)
            case Chars(members) if not progress:
                return _Transitions(((members.edges, None, 1),), None, False)
            case Seq(items) if progress < len(items):
                steps, may_end = [(items[progress], progress + 1)], False
                skip = None if self.grammar.cost[items[progress]] else progress + 1
            case Alt(options) if not progress:
                steps, may_end = [(option, 1) for option in options], False
            case Wrapper(body) if not progress:
                steps, may_end = [(body, 1)], False
            case Repeat(item, least, most):
                may_end = progress >= least
                if progress != most:
                    steps = [(item, _counted(progress, least, most))]
            case Machine(edges, accepting, least, most):
                taken, state = divmod(progress, len(edges))
                may_end = state in accepting and taken >= least
                taken = _counted(taken, least, most)
                steps = [
                    (label, taken * len(edges) + target)
                    for label, target in edges[state]
                    if route_from(node, self.grammar.routes[node_id], target, taken)
                ]
            case Texts():
                steps, may_end = list(texts.steps(node, progress)), texts.may_end(node, progress)
            case Excerpts(tree):
                steps, may_end = list(tree.steps(progress)), tree.may_end(progress)
            case Members():
                rules = self.member_rules(node_id)
                steps, may_end = list(rules.steps(progress)), rules.may_end(progress)
            case _:
                may_end = True
        return _Transitions(tuple(move for step in steps for move in self._moves(*step)), skip, may_end)

    def _moves(self, child: NodeId | str, after: int) -> Iterator[tuple[tuple[int, ...], NodeId | None, int]]:
        # A single character is matched in place, without a frame. Most of a JSON text is read this way.
        if isinstance(child, str):
            yield (ord(child), ord(child) + 1), None, after
            return
        node = self.grammar.nodes[child]
        for option in node.options if isinstance(node, Alt) and len(node.options) <= 2 else (child,):
            if first := self.grammar.first[option]:
                spelled = self.grammar.nodes[option]
                is_single = isinstance(spelled, Chars) or (
                    isinstance(spelled, Text) and len(spelled.text) == 1
                )
                yield first.edges, None if is_single else option, after


def _counted(count: int, least: int, most: int | None) -> int:
    """`count` + 1, except that an unbounded count stops at `least`, so that states repeat."""
    return count + 1 if most is not None or count < least else count


def _pass_down_checking(frames: list[Frame]) -> None:
    while unmarked := [frame for frame in frames if not frame.checking]:
        for frame in unmarked:
            frame.checking = any(outer.checking for _, _, outer in frame.callers)
        if not any(frame.checking for frame in unmarked):
            break


def _passes(node: Checked, frame: Frame, position: Position, trail: Trail) -> bool:
    text = trail.between(frame.start, position.length)
    passes = node.check.passes(text)
    if passes and (identity := node.check.identity(text)) is not None:
        siblings = position.siblings.adding((frame.scope, identity), frame.start)
        position.siblings = siblings or position.siblings
        passes = siblings is not None
    if not passes:
        position.failed_check = frame.start
    return passes


def _too_ambiguous() -> ConstraintError:
    return ConstraintError(
        f"The constraint can read one text in more than {MAX_THREADS:,} ways at once, which is the limit. "
        "Remove nested or overlapping repetitions.",
        "constraint_too_complex",
    )
