"""The row record: all that leaves the engine of one sampled row of logits."""

from enum import Enum, auto

import numpy as np

NO_TOKEN = -1
DRAWN = 32
TOP_LOGITS = 8
LISTED = 20
"""The most alternatives that a request may ask for beside a logprob."""


class Listing(Enum):
    """Which tokens the `listed` fields of a sequence's records are taken from."""

    ALLOWED = auto()
    ALL = auto()


RECORD = np.dtype(
    [
        # The allowed tokens in the order of the draw, after penalties and noise, and then `NO_TOKEN`.
        ("drawn_ids", np.int32, DRAWN),
        ("drawn_logits", np.float32, DRAWN),
        # The likeliest tokens before the mask.
        ("top_ids", np.int32, TOP_LOGITS),
        ("top_logits", np.float32, TOP_LOGITS),
        ("log_total", np.float32),
        # The rest is filled in only for a sequence with a `Listing`.
        ("listed_ids", np.int32, LISTED),
        ("listed_logits", np.float32, LISTED),
        ("listed_log_total", np.float32),
        ("rank", np.int32),  # of the first drawn token among the listing's, from 1
    ]
)
