"""Lays a step's spans end to end as one row of tokens, and says what each token attends to."""

from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np
import torch

from replicas.scheduling.sequence import Span
from replicas.transfer import upload

# Contexts shorter than this share a group whatever their lengths: padding them costs less than another call.
_SHORT_CONTEXT = 256


@dataclass(frozen=True)
class AttentionGroup:
    """Spans of one length that attend in one call, their contexts padded to the longest."""

    rows: slice
    """Where their tokens are in the step."""
    positions: torch.Tensor
    """[span, token]"""
    context_slots: torch.Tensor
    """[span, position]: where each position is in the KV cache."""


@dataclass(frozen=True)
class StepLayout:
    token_ids: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor
    """Where each token's key and value are written."""
    groups: list[AttentionGroup]
    logit_rows: torch.Tensor
    """The rows that need logits, in the order that the spans were given."""


def lay_out(spans: list[Span], page_size: int, device: torch.device) -> StepLayout:
    packed = sorted(spans, key=_group_key)
    ends = dict(zip(packed, accumulate(map(len, packed)), strict=True))
    groups = []
    for _, grouped in groupby(packed, key=_group_key):
        members = list(grouped)
        groups.append(
            AttentionGroup(
                rows=slice(ends[members[0]] - len(members[0]), ends[members[-1]]),
                positions=upload(np.stack([np.arange(span.start, span.stop) for span in members]), device),
                context_slots=upload(_context_slots(members, page_size), device),
            )
        )
    token_ids = [token for span in packed for token in span.token_ids]
    logit_rows = [row for span in spans for row in range(ends[span] - span.logits, ends[span])]
    return StepLayout(
        token_ids=upload(np.array(token_ids, np.int64), device),
        positions=torch.cat([group.positions.flatten() for group in groups]),
        slots=torch.cat([group.context_slots.gather(1, group.positions).flatten() for group in groups]),
        groups=groups,
        logit_rows=upload(np.array(logit_rows, np.int64), device),
    )


def _group_key(span: Span) -> tuple[int, int]:
    # Contexts are grouped by powers of two, so one long sequence does not make the short ones pay its price.
    return len(span), max(span.stop, _SHORT_CONTEXT).bit_length()


def _context_slots(spans: list[Span], page_size: int) -> np.ndarray:
    longest = np.arange(max(span.stop for span in spans))
    rows = []
    for span in spans:
        # Padding repeats the span's last slot. An unwritten slot may hold NaN, which no mask can hide.
        page, offset = np.divmod(np.minimum(longest, span.stop - 1), page_size)
        rows.append(np.array(span.sequence.pages)[page] * page_size + offset)
    return np.stack(rows)
