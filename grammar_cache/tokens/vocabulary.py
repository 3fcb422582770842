"""A model's tokens as bytes, which is all that constraints need to know about a tokenizer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from grammar_cache.regular.charset import CharSet

_LONGEST_SPELLED_TOKEN = 24


@dataclass(frozen=True, eq=False)
class Vocabulary:
    tokens: tuple[bytes, ...]
    """One entry for each of the model's logits. Control tokens and padding ids are empty: no text.

    A control token that marks tool calls is the exception: it has a stand-in character.
    """
    control_tokens: dict[int, str]
    """How each control token is written, by id. An empty token that is not listed here is padding."""
    eos_ids: tuple[int, ...]
    adds_prefix_space: bool
    """Whether the tokenizer puts a space before a text, as SentencePiece does."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickles the fields without the cached tables."""
        return Vocabulary, (self.tokens, self.control_tokens, self.eos_ids, self.adds_prefix_space)

    def text(self, token_id: int) -> bytes:
        """The token's bytes in unconstrained text, to which a control token adds nothing."""
        return b"" if token_id in self.control_tokens else self.tokens[token_id]

    def spelling(self, token_id: int) -> bytes:
        """The token as a chat template would write it."""
        return self.control_tokens.get(token_id, "").encode() or self.tokens[token_id]

    @cached_property
    def stand_ins(self) -> dict[str, str]:
        """The character that stands for each marker, by the marker's name."""
        return {name: self.tokens[i].decode() for i, name in self.control_tokens.items() if self.tokens[i]}

    @cached_property
    def prefixes(self) -> dict[bytes, int]:
        """Maps every prefix of a token to its id if the prefix is a token itself, or else to -1."""
        short = {token: i for i, token in enumerate(self.tokens) if 0 < len(token) <= _LONGEST_SPELLED_TOKEN}
        return {token[:size]: -1 for token in short for size in range(1, len(token))} | short

    @cached_property
    def first_bytes(self) -> np.ndarray:
        """Each token's first byte, or 256 if it has no text."""
        return np.array([token[0] if token else 256 for token in self.tokens])

    @cached_property
    def is_single_byte(self) -> np.ndarray:
        return np.array([len(token) == 1 for token in self.tokens])

    @cached_property
    def alphabet(self) -> CharSet:
        """The characters whose every byte is a token, so that an answer can be finished from any point."""
        missing = set(range(256)) - {token[0] for token in self.tokens if len(token) == 1}
        if not missing.isdisjoint(range(0x80, 0xC0)):
            missing.update(range(0xC0, 0x100))
        # All characters in a block of 64 share their bytes but the last.
        blocks = (code for code in range(0x80, 0x110000, 64) if missing.isdisjoint(_utf8(code)[:-1]))
        ascii_codes = (code for code in range(0x80) if code not in missing)
        spellable = CharSet.from_ranges(
            [*((code, code) for code in ascii_codes), *((code, code + 63) for code in blocks)]
        )
        return spellable - CharSet.of(self.stand_ins.values())


def _utf8(code: int) -> bytes:
    return chr(code).encode(errors="surrogatepass")
