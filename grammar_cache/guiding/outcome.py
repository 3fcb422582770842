"""The guide's result for a sampled token. The caller applies it to the sequence, KV cache and text."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Accept:
    """The answer has one more token, which need not be the one that was sampled."""

    token_id: int


@dataclass(frozen=True, slots=True)
class Rewind:
    """The answer keeps only its first `length` tokens."""

    length: int


@dataclass(frozen=True, slots=True)
class End:
    """The answer ends with this end-of-sequence token."""

    token_id: int


Outcome = Accept | Rewind | End
