"""What the engine and its mask process say to each other. Grammars, answers and orders go by number."""

from typing import NamedTuple

import numpy as np


class Ask(NamedTuple):
    """For the mask after an answer's tokens, and one after each token of its draft."""

    answer: int
    skips_space: bool
    keep: int
    """How many of the tokens of the answer's last ask stay."""
    token_ids: list[int]
    """Those that follow them."""
    draft: tuple[int, ...]


class Order(NamedTuple):
    """One job's asks in one step."""

    number: int
    grammar: int
    ebnf: str | None
    """Only the first time that the grammar is used."""
    asks: list[Ask]


class Orders(NamedTuple):
    new: list[Order]
    ended: list[int]
    """The grammars and answers that will not come again."""
    reply_singly: bool
    """After a crash, so that the next one shows which order is to blame."""


class Rows(NamedTuple):
    bitmask: np.ndarray
    """A slow answer gets fewer rows than it asked for, and one at least."""
    cpu_seconds: float


class Reply(NamedTuple):
    number: int
    result: list[Rows] | Exception
    is_last: bool = False
    """Whether the process ends now, to stop the order's work."""
