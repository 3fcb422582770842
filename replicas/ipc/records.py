"""The row record: a fixed-size summary of one row of logits. Workers get this instead of the logits."""

from enum import Enum, auto

import numpy as np

NO_TOKEN = -1
DRAWN = 32
"""How many allowed tokens a record holds: the sampled token and its fallbacks."""
TOP_LOGITS = 8
LISTED = 20
"""The largest `top_logprobs` that a request may ask for."""


class Listing(Enum):
    """Whether a record's `listed_*` fields (its top logprobs) are taken after the mask or before it."""

    ALLOWED = auto()
    ALL = auto()


RECORD = np.dtype(
    [
        # The best allowed tokens after penalties and noise, padded with `NO_TOKEN`. The first is the sampled
        # token, and the others are fallbacks in case the guide refuses it.
        ("drawn_ids", np.int32, DRAWN),
        ("drawn_logits", np.float32, DRAWN),
        # The likeliest tokens before the mask, and the logsumexp of the whole unmasked row.
        ("top_ids", np.int32, TOP_LOGITS),
        ("top_logits", np.float32, TOP_LOGITS),
        ("log_total", np.float32),
        # The rest is filled in only for a sequence with a `Listing`.
        ("listed_ids", np.int32, LISTED),
        ("listed_logits", np.float32, LISTED),
        ("listed_log_total", np.float32),
        ("rank", np.int32),  # of the sampled token in the listing, from 1
    ]
)
