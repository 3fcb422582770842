"""The answers that the stand-in plays. A prompt's last token is the number of its script."""

from pathlib import Path
from typing import Any

import numpy as np

FIRST_NUMBER = 1000
"""The token that stands for the first script. The lowest ids are often control tokens."""
PROMPT_TOKENS = 400
_FILE = "scripts.npz"


def prompt_for(number: int, text: str, tokenizer: Any) -> list[int]:
    """The text is cut or repeated to fit."""
    token_ids = np.resize(tokenizer.encode(text, add_special_tokens=False), PROMPT_TOKENS - 1)
    return [*token_ids.tolist(), FIRST_NUMBER + number]


def write_scripts(folder: str, answers: list[str], tokenizer: Any, tokens: list[bytes]) -> None:
    """Stores the next token for each byte offset, since a forced token may end inside a script's token."""
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    next_tokens = np.full((len(answers), 1 + max(map(len, answers))), tokenizer.eos_token_id, np.int32)
    for row, answer in zip(next_tokens, answers, strict=True):
        script_tokens = [tokens[each] for each in tokenizer.encode(answer, add_special_tokens=False)]
        for offset, rest in enumerate(
            token[start:] for token in script_tokens for start in range(len(token))
        ):
            row[offset] = next(ids[rest[:stop]] for stop in range(len(rest), 0, -1) if rest[:stop] in ids)
    np.savez(Path(folder, _FILE), next_tokens=next_tokens, token_bytes=list(map(len, tokens)))


class Scripts:
    def __init__(self, folder: str, sequences: int, max_model_len: int) -> None:
        with np.load(Path(folder, _FILE)) as saved:
            self._next_tokens, self._token_bytes = saved["next_tokens"], saved["token_bytes"]
        self._numbers = np.zeros(sequences, np.int64)
        self._written = np.zeros((sequences, max_model_len), np.int64)
        """By row of the page table and position: the bytes of the answer up to that token's end."""

    def after(
        self, token_ids: np.ndarray, positions: np.ndarray, indices: np.ndarray, starts: np.ndarray
    ) -> Any:
        """The scripted next token for each token of a batch.

        `indices` and `starts` have an entry per span.
        """
        first_rows, lengths = starts[:-1], np.diff(starts)
        owners, is_marker = indices.repeat(lengths), positions == PROMPT_TOKENS - 1
        self._numbers[owners[is_marker]] = token_ids[is_marker] - FIRST_NUMBER
        sizes = self._token_bytes[token_ids] * (positions >= PROMPT_TOKENS)
        ends = sizes.cumsum()
        before = self._written[indices, positions[first_rows] - 1] - (ends - sizes)[first_rows]
        written = self._written[owners, positions] = ends + before.repeat(lengths)
        return self._next_tokens[self._numbers[owners], written.clip(max=self._next_tokens.shape[1] - 1)]
