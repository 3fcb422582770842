"""Follows tokens through a grammar. Tokens are bytes, so one may end inside a character."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

from grammar_cache.grammar.endings import Endings
from grammar_cache.grammar.grammar import some_character
from grammar_cache.grammar.nodes import Excerpts, Members, Quoted, Text
from grammar_cache.grammar.parser import Parser
from grammar_cache.grammar.position import Position
from grammar_cache.regular.charset import CharSet

MAX_LOOKAHEAD = 64
WHITESPACE = CharSet.of(" \t\r\n")


class Cursor(NamedTuple):
    parser: Parser
    position: Position
    partial: bytes = b""
    """The bytes so far of an incomplete UTF-8 character."""
    skips_space: bool = False
    """Whether the next token may start with a space that is no part of the text, as `▁Yes` does."""

    @property
    def alive(self) -> bool:
        if not self.partial:
            return self.position.alive
        if not self._partial_characters():
            return False
        # The incomplete character may end a value that fails its check.
        return self._with_character_finished()[1].alive

    @property
    def complete(self) -> bool:
        return self.position.complete and not self.partial

    def after(self, token: bytes) -> "Cursor":
        data = self.partial + (token.removeprefix(b" ") if self.skips_space else token)
        try:
            text, used = codecs.utf_8_decode(data)
        except UnicodeDecodeError:
            return Cursor(self.parser, self.position, data)
        return Cursor(self.parser, self.parser.read(self.position, text), data[used:])

    def foreseen(self) -> "Cursor":
        """The cursor after the characters that the grammar forces from here, so that checks run early."""
        position = self.position
        if position.checking:
            for _, position in self._forced():
                if not position.checking:
                    break
        return self if position is self.position else Cursor(self.parser, position)

    def forced_text(self) -> str:
        if self.partial or self.skips_space:
            return ""
        if (threads := self.position.threads).forced_text is None:
            threads.forced_text = "".join(character for character, _ in self._forced())
        return threads.forced_text

    def leaves_no_choice(self, token: bytes) -> bool:
        """Whether each character of the token is the only one that may come, apart from whitespace."""
        position = self.position
        for character in token.decode(errors="replace"):
            following = self.parser.next_characters(position)
            if position.complete or CharSet.of(character) not in (following, following - WHITESPACE):
                return False
            position = self.parser.read(position, character)
        return bool(token)

    def likely_keys(self) -> list[str]:
        """The rest of each likely key that has been begun, the likeliest first."""
        nodes, keys = self.parser.grammar.nodes, []
        for node_id, progress in sorted(thread[:2] for thread in self.position.threads):
            if isinstance(node := nodes[node_id], Members):
                keys += self.parser.member_rules(node_id).likely_keys(progress)
            elif isinstance(node, Text):
                keys.append(node.text[progress:])
        return keys

    def likely_quote(self) -> str:
        """How the request's text continues, if a quote of it has been begun."""
        for node_id, progress, _ in self.position.threads:
            if isinstance(node := self.parser.grammar.nodes[node_id], Excerpts):
                return node.tree.likely_rest(progress)
        return ""

    def open_string(self) -> tuple[int, str] | None:
        """The offset and closer of the open string, if it is not a JSON string."""
        for _, _, frame in self.position.threads:
            for node_id, _, _ in frame.callers:
                if isinstance(node := self.parser.grammar.nodes.get(node_id), Quoted):
                    return frame.start, node.closer
        return None

    def _forced(self) -> Iterator[tuple[str, Position]]:
        position = self.position
        for _ in range(0 if self.partial or self.skips_space else MAX_LOOKAHEAD):
            following = self.parser.next_characters(position)
            if position.complete or following.size != 1:
                return
            character = chr(following.edges[0])
            position = self.parser.read(position, character)
            yield character, position

    def next_bytes(self) -> list[int]:
        """The bytes that may come next, and perhaps a few more."""
        if self.partial:
            return list(range(0x80, 0xC0))
        following = self.parser.next_characters(self.position)
        if self.skips_space and following:
            following |= CharSet.of(" ")
        beyond_ascii = range(0xC2, 0xF5) if following and following.edges[-1] > 0x80 else ()
        return [*map(ord, (following & CharSet.between(0, 0x7F)).characters()), *beyond_ascii]

    def ending_cost(self, endings: Endings) -> int:
        rest, position = self._with_character_finished()
        return self.skips_space + len(rest) + endings.cost(position)

    def ending(self, endings: Endings) -> bytes:
        rest, position = self._with_character_finished()
        ending = rest + endings.text(position).encode()
        return b" " + ending if self.skips_space and ending.startswith(b" ") else ending

    def _with_character_finished(self) -> tuple[bytes, Position]:
        if not self.partial:
            return b"", self.position
        character = some_character(self._partial_characters())
        return character.encode()[len(self.partial) :], self.parser.read(self.position, character)

    def _partial_characters(self) -> CharSet:
        return _characters_starting(self.partial) & self.parser.next_characters(self.position)


def _characters_starting(start: bytes) -> CharSet:
    """The characters whose UTF-8 form begins with `start` and is longer."""
    size = 2 if start[0] < 0xE0 else 3 if start[0] < 0xF0 else 4
    if not 0xC2 <= start[0] <= 0xF4 or len(start) >= size or any(byte >> 6 != 0b10 for byte in start[1:]):
        return CharSet()
    bits = start[0] & (0x7F >> size)
    for byte in start[1:]:
        bits = bits << 6 | byte & 0x3F
    unknown = 6 * (size - len(start))
    least_of_size = (0x80, 0x800, 0x10000)[size - 2]
    return CharSet.between(max(bits << unknown, least_of_size), (bits + 1 << unknown) - 1)
