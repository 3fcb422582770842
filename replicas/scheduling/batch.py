"""What one step feeds the model, as plain arrays. Every back end reads this, and none sees a `Sequence`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from replicas.scheduling.sequence import Sequence, Span

PAGE_SIZE = 16
"""Tokens in one page of the KV cache. Token `i` of page `p` is in slot `p * PAGE_SIZE + i`."""
NO_SNAPSHOT = -1
"""The snapshot id at the start of a sequence, and everywhere if the model has no recurrent layers."""


class ImageRows(NamedTuple):
    rows: np.ndarray
    features: np.ndarray
    rope: np.ndarray | None
    """The columns of `EncodedImage.rope` for these rows."""


@dataclass(frozen=True)
class Batch:
    """The step's spans, packed end to end, with one row for each token."""

    token_ids: np.ndarray
    """A negative id stands for a token that is still on the device. See `Span`."""
    positions: np.ndarray
    """Each row's position in its own sequence."""
    slots: np.ndarray
    """The KV cache slot that each row writes to (vLLM's `slot_mapping`)."""
    window_slots: np.ndarray
    """The slot that each row writes to in sliding-window layers."""
    logit_rows: np.ndarray
    """The rows that need logits."""
    query_starts: np.ndarray
    """Span `i` has the rows from `query_starts[i]` to `query_starts[i + 1]`."""
    indices: np.ndarray
    """Each span's row in the page table."""
    page_entries: np.ndarray
    """Updates for the device's page table, as [row, column, page, window page] by entry.

    Usually one per span.
    """
    long_rope: np.ndarray
    """1 for each row that uses LongRoPE's long-context frequencies, otherwise 0."""
    draft_lengths: np.ndarray
    snapshots_read: np.ndarray
    """For each span, the snapshot that holds the recurrent state at its start."""
    snapshots_written: np.ndarray
    """For each span, the snapshot that receives the state after its known tokens, before any draft."""
    rope_positions: np.ndarray
    """Each row's RoPE position. Differs from `positions` after an image with a 2D position grid."""
    horizons: np.ndarray
    """The last position that each row attends to in layers with bidirectional image attention.

    Outside an image, that is the row's own position.
    """
    images: ImageRows | None
    adapters: list[Any]
    """Each span's LoRA adapter, or None."""

    @classmethod
    def of(cls, spans: list[Span]) -> "Batch":
        sequences = [span.sequence for span in spans]
        starts, lengths, logits, indices, listed, long_rope = _columns(
            6,
            [
                (
                    span.start,
                    len(span.token_ids),
                    span.logits,
                    each.index,
                    each.listed_pages,
                    each.has_long_rope,
                )
                for span, each in zip(spans, sequences, strict=True)
            ],
        )
        query_starts, stops = _starts(lengths), starts + lengths
        positions = ranges(starts, lengths)
        first_columns = np.minimum(listed, starts // PAGE_SIZE)
        page_counts = (stops - 1) // PAGE_SIZE + 1 - first_columns
        page_entries = _page_entries(sequences, indices, first_columns, page_counts)
        entry_of_row = (_starts(page_counts)[:-1] - first_columns).repeat(lengths) + positions // PAGE_SIZE
        slots, window_slots = page_entries[2:].take(entry_of_row, axis=1) * PAGE_SIZE + positions % PAGE_SIZE
        draft_lengths = np.maximum(logits - 1, 0)
        rope_positions, horizons, images = _with_images(spans, query_starts, positions)
        return cls(
            token_ids=_integers([token_id for span in spans for token_id in span.token_ids]),
            positions=positions,
            slots=slots,
            window_slots=window_slots,
            logit_rows=ranges(query_starts[1:] - logits, logits),
            query_starts=query_starts,
            indices=indices,
            page_entries=page_entries,
            long_rope=long_rope.repeat(lengths),
            draft_lengths=draft_lengths,
            snapshots_read=_snapshots(sequences, starts),
            snapshots_written=_snapshots(sequences, stops - draft_lengths),
            rope_positions=rope_positions,
            horizons=horizons,
            images=images,
            adapters=[each.adapter for each in sequences],
        )

    @property
    def query_lengths(self) -> np.ndarray:
        return np.diff(self.query_starts)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates `arange(start, start + length)` for each pair."""
    offsets = _starts(lengths)
    joined: np.ndarray = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
    return joined


def _page_entries(
    sequences: list[Sequence], indices: np.ndarray, first_columns: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    rows, columns = indices.repeat(counts), ranges(first_columns, counts)
    owners = [sequences[each] for each in np.arange(len(sequences)).repeat(counts).tolist()]
    places = list(zip(owners, columns.tolist(), strict=True))
    pages = [each.pages[column] for each, column in places]
    # A page behind the window is never read, so 0 will do. Without a window pool, window layers use `pages`.
    has_windows = any(each.window_pages for each in sequences)
    window_pages = [each.window_pages.get(column, 0) for each, column in places] if has_windows else pages
    return np.array([rows, columns, pages, window_pages], np.int64)


def _with_images(
    spans: list[Span], query_starts: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, ImageRows | None]:
    rope_positions, horizons = positions.copy(), positions.copy()
    rows, features, ropes = [], [], []
    for span, first_row in zip(spans, query_starts.tolist(), strict=False):
        if not span.sequence.images:
            continue
        span_rows, shift = slice(first_row, first_row + len(span)), 0
        for each in span.sequence.images:
            fed = slice(*each.positions.searchsorted([span.start, span.stop]))
            if fed.start < fed.stop:
                rows.append(each.positions[fed] - span.start + first_row)
                features.append(each.image.features[:, fed])
                if each.image.rope is not None:
                    ropes.append(each.image.rope[:, fed] + each.positions[0] + shift)
                for block in each.blocks:
                    horizons[span_rows][
                        (block.start <= positions[span_rows]) & (positions[span_rows] < block.stop)
                    ] = block[-1]
            if each.rope_shift:
                rope_positions[span_rows][positions[span_rows] > each.positions[-1]] += each.rope_shift
                shift += each.rope_shift
    if not rows:
        return rope_positions, horizons, None
    rope = np.concatenate(ropes, axis=1) if ropes else None
    return rope_positions, horizons, ImageRows(np.concatenate(rows), np.concatenate(features, axis=1), rope)


def _snapshots(sequences: list[Sequence], positions: np.ndarray) -> np.ndarray:
    pairs = zip(sequences, positions.tolist(), strict=True)
    return _integers([each.snapshots.get(position, NO_SNAPSHOT) for each, position in pairs])


def _starts(lengths: np.ndarray) -> np.ndarray:
    """The prefix sums of `lengths`, from 0 to the total."""
    return np.concatenate(([0], lengths.cumsum()))


def _columns(count: int, rows: list[tuple[int, ...]]) -> np.ndarray:
    return np.array(rows, np.int64).reshape(-1, count).T.copy()


def _integers(values: list[int]) -> np.ndarray:
    return np.array(values, np.int64)
