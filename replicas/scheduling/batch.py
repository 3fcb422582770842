"""What one step feeds the model, as plain arrays. Every back end reads this, and none sees a `Sequence`."""

from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from replicas.scheduling.sequence import Span

PAGE_SIZE = 16
"""Tokens in one page of the KV cache. Token `i` of page `p` is in slot `p * PAGE_SIZE + i`."""
NO_SNAPSHOT = -1
"""What a span reads at the start of its sequence, and all that it has if the model is not recurrent."""


class ImageRows(NamedTuple):
    rows: np.ndarray
    features: np.ndarray
    rope: np.ndarray | None
    """As in `EncodedImage`, for those rows."""


@dataclass(frozen=True)
class Batch:
    """The step's spans lie end to end, with one row for each token."""

    token_ids: np.ndarray
    positions: np.ndarray
    """Each row's position in its own sequence."""
    slots: np.ndarray
    """Where each row's keys and values are written."""
    logit_rows: np.ndarray
    """The rows that need logits."""
    query_starts: np.ndarray
    """Span `i` has the rows from `query_starts[i]` to `query_starts[i + 1]`."""
    pages: np.ndarray
    """Each span's page table, as far as its last token."""
    page_starts: np.ndarray
    """Where each span's page table starts in `pages`."""
    window_slots: np.ndarray
    window_pages: np.ndarray
    """These two stand for `slots` and `pages` in window layers. A page behind the window must not be read."""
    long_rope: np.ndarray
    """1 in each row that takes LongRoPE's frequencies for long sequences, and else 0."""
    draft_lengths: np.ndarray
    snapshots_read: np.ndarray
    """For each span, the recurrent state before it."""
    snapshots_written: np.ndarray
    """Where the state goes that it has reached before its draft."""
    rope_positions: np.ndarray
    """They differ from `positions` after an image that has a grid of its own."""
    horizons: np.ndarray
    """The last position that each row sees in layers that take an image whole. Elsewhere it is its own."""
    images: ImageRows | None
    adapters: list[Any]
    """Each span's, or None."""

    @classmethod
    def of(cls, spans: list[Span]) -> "Batch":
        tables = [span.sequence.pages[: ceil(span.stop / PAGE_SIZE)] for span in spans]
        lengths = _integers([len(span) for span in spans])
        query_starts, page_starts = np.cumsum([0, *lengths.tolist()]), np.cumsum([0, *map(len, tables)])[:-1]
        window_pages = pages = _integers([page for table in tables for page in table])
        if any(span.sequence.window_pages for span in spans):
            window_pages = np.zeros_like(pages)
            for span, start in zip(spans, page_starts.tolist(), strict=True):
                held = span.sequence.window_pages
                window_pages[start + _integers(list(held))] = list(held.values())
        positions = _integers([position for span in spans for position in range(span.start, span.stop)])
        page_of_row, place_in_page = (
            page_starts.repeat(lengths) + positions // PAGE_SIZE,
            positions % PAGE_SIZE,
        )
        rope_positions, horizons, images = _with_images(spans, query_starts, positions)
        ends = zip(spans, query_starts[1:].tolist(), strict=True)
        return cls(
            token_ids=_integers([token_id for span in spans for token_id in span.token_ids]),
            positions=positions,
            slots=pages[page_of_row] * PAGE_SIZE + place_in_page,
            logit_rows=_integers([row for span, end in ends for row in range(end - span.logits, end)]),
            query_starts=query_starts,
            pages=pages,
            page_starts=page_starts,
            window_slots=window_pages[page_of_row] * PAGE_SIZE + place_in_page,
            window_pages=window_pages,
            long_rope=_integers([span.sequence.has_long_rope for span in spans]).repeat(lengths),
            draft_lengths=_integers([len(span.draft) for span in spans]),
            snapshots_read=_integers([_snapshot(span, span.start) for span in spans]),
            snapshots_written=_integers([_snapshot(span, span.known_stop) for span in spans]),
            rope_positions=rope_positions,
            horizons=horizons,
            images=images,
            adapters=[span.sequence.adapter for span in spans],
        )

    @property
    def query_lengths(self) -> np.ndarray:
        return np.diff(self.query_starts)


def _with_images(
    spans: list[Span], query_starts: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, ImageRows | None]:
    rope_positions, horizons = positions.copy(), positions.copy()
    rows, features, ropes = [], [], []
    for span, first_row in zip(spans, query_starts.tolist(), strict=False):
        own, shift = slice(first_row, first_row + len(span)), 0
        for each in span.sequence.images:
            fed = slice(*each.positions.searchsorted([span.start, span.stop]))
            if fed.start < fed.stop:
                rows.append(each.positions[fed] - span.start + first_row)
                features.append(each.image.features[:, fed])
                if each.image.rope is not None:
                    ropes.append(each.image.rope[:, fed] + each.positions[0] + shift)
                for block in each.blocks:
                    horizons[own][(block.start <= positions[own]) & (positions[own] < block.stop)] = block[-1]
            if each.rope_shift:
                rope_positions[own][positions[own] > each.positions[-1]] += each.rope_shift
                shift += each.rope_shift
    if not rows:
        return rope_positions, horizons, None
    rope = np.concatenate(ropes, axis=1) if ropes else None
    return rope_positions, horizons, ImageRows(np.concatenate(rows), np.concatenate(features, axis=1), rope)


def _snapshot(span: Span, position: int) -> int:
    return span.sequence.snapshots.get(position, NO_SNAPSHOT)


def _integers(values: list[int]) -> np.ndarray:
    return np.array(values, np.int64)
