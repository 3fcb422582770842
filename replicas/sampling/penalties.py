"""Penalties and biases. Each sequence's token counts stay on the device, and a step adds the new ones."""

from typing import NamedTuple

import numpy as np
import torch

from replicas.sampling.draw import Draw, DrawnRow
from replicas.transfer import upload

_IN_PROMPT, _IN_OUTPUT = 1, 2
"""A count is 1 if the token is in the prompt, plus 2 for each time that it is in the output."""


class _Counted(NamedTuple):
    draw: Draw
    rewinds: int
    length: int


class Penalties:
    def __init__(self, sequences: int, size: int, device: torch.device) -> None:
        self._counts = torch.empty(sequences, size, dtype=torch.int32, device=device)
        self._counted: dict[int, _Counted] = {}
        """For each row of `_counts`, the sequence and the length that it has been counted up to."""
        self._device = device

    def apply(self, scores: torch.Tensor, rows: list[DrawnRow]) -> torch.Tensor:
        """`scores` has one row for each of `rows`, and may be changed in place."""
        is_penalised = any(each.draw.sampling.has_penalties for each in rows)
        biased = [(row, *each.draw.bias) for row, each in enumerate(rows) if each.draw.sampling.logit_bias]
        if not (is_penalised or biased):
            return scores
        changed = self._penalised(scores, rows) if is_penalised else scores.clone()
        if biased:
            places = np.concatenate([row * scores.shape[1] + token_ids for row, token_ids, _ in biased])
            amounts = np.concatenate([amounts for _, _, amounts in biased])
            changed.view(-1).index_add_(0, upload(places, self._device), upload(amounts, self._device))
        # Extreme settings overflow, but allowed tokens must stay finite and masked ones masked.
        return torch.where(scores.isfinite(), changed.nan_to_num_(), scores)

    def _penalised(self, scores: torch.Tensor, rows: list[DrawnRow]) -> torch.Tensor:
        """A row without penalties may read stale counts, which its neutral factors cancel."""
        self._count_new_tokens([each for each in rows if each.draw.sampling.has_penalties])
        counts = self._counts[upload(np.array([each.sequence.index for each in rows]), self._device)]
        self._add(counts, [(row, token) for row, each in enumerate(rows) for token in each.drafted])
        samplings = [each.draw.sampling for each in rows]
        factors = [
            (each.repetition_penalty, each.frequency_penalty, each.presence_penalty) for each in samplings
        ]
        repetition, frequency, presence = upload(np.array(factors), self._device).float().T[..., None]
        lowered = torch.where(scores > 0, scores / repetition, scores * repetition)
        in_output = counts // _IN_OUTPUT
        penalty = torch.where(in_output > 0, in_output * frequency + presence, 0)
        return torch.where(counts > 0, lowered, scores).sub_(penalty)

    def _count_new_tokens(self, rows: list[DrawnRow]) -> None:
        new = []
        for _, draw, sequence, _ in rows:
            counted, index = self._counted.get(sequence.index), sequence.index
            if not counted or counted.draw is not draw or counted.rewinds != sequence.rewinds:
                prompt = upload(np.array(sequence.tokens[: draw.prompt_length], np.int64), self._device)
                self._counts[index].zero_().index_fill_(0, prompt, _IN_PROMPT)
                counted = _Counted(draw, sequence.rewinds, draw.prompt_length)
            new += [(index, token_id) for token_id in sequence.tokens[counted.length :]]
            self._counted[index] = _Counted(draw, sequence.rewinds, len(sequence.tokens))
        self._add(self._counts, new)

    def _add(self, counts: torch.Tensor, tokens: list[tuple[int, int]]) -> None:
        """`tokens` are pairs of a row and a token id."""
        if tokens:
            places = upload(np.array(tokens) @ (counts.shape[1], 1), self._device)
            counts.view(-1).index_add_(0, places, counts.new_full(places.shape, _IN_OUTPUT))
