import pickle

import numpy as np

from replicas.scheduling.batch import Batch
from replicas.scheduling.sequence import Sequence, Span


def test_a_batch_is_plain_arrays_that_another_process_can_read():
    across_pages = Span(
        Sequence([], pages=[7, 3, 9], window_pages={0: 4, 1: 6}, snapshots={15: 2, 17: 3}),
        start=15,
        token_ids=(11, 12, 13),
        logits=2,
    )
    in_a_prompt = Span(
        Sequence([], pages=[5], window_pages={0: 8}, snapshots={2: 4}, index=4),
        start=0,
        token_ids=(21, 22),
        logits=0,
    )
    decoding = Span(
        Sequence(
            [],
            pages=[7, 2],
            window_pages={1: 1},
            snapshots={20: 5, 21: 6},
            has_long_rope=True,
            index=2,
            listed_pages=1,
        ),
        start=20,
        token_ids=(31,),
        logits=1,
    )
    arrays = vars(pickle.loads(pickle.dumps(Batch.of([across_pages, in_a_prompt, decoding]))))
    assert (arrays.pop("images"), arrays.pop("adapters")) == (None, [None] * 3)
    assert {array.dtype for array in arrays.values()} == {np.dtype(np.int64)}
    assert {name: array.tolist() for name, array in arrays.items()} == {
        "token_ids": [11, 12, 13, 21, 22, 31],
        "positions": [15, 16, 17, 0, 1, 20],
        "slots": [7 * 16 + 15, 3 * 16, 3 * 16 + 1, 5 * 16, 5 * 16 + 1, 2 * 16 + 4],
        "logit_rows": [1, 2, 5],
        "query_starts": [0, 3, 5, 6],
        "indices": [0, 4, 2],
        "page_entries": [[0, 0, 4, 2], [0, 1, 0, 1], [7, 3, 5, 2], [4, 6, 8, 1]],
        "window_slots": [4 * 16 + 15, 6 * 16, 6 * 16 + 1, 8 * 16, 8 * 16 + 1, 1 * 16 + 4],
        "long_rope": [0, 0, 0, 0, 0, 1],
        "draft_lengths": [1, 0, 0],
        "snapshots_read": [2, -1, 5],
        "snapshots_written": [3, 4, 6],
        "rope_positions": [15, 16, 17, 0, 1, 20],
        "horizons": [15, 16, 17, 0, 1, 20],
    }
