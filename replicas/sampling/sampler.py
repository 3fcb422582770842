"""Turns a step's logits into row records, on the logits' device. Nothing here waits for a GPU.

Sampling is Gumbel-max: the argmax of logits plus Gumbel noise is an exact sample. If the guide refuses that
token, the next best score is an exact sample from the remaining tokens.
"""

from math import inf, log

import numpy as np
import torch

from replicas.ipc.records import DRAWN, LISTED, NO_TOKEN, TOP_LOGITS, Listing
from replicas.sampling.draw import DrawnRow, noise_keys
from replicas.sampling.kernels import SamplingKernels
from replicas.sampling.penalties import Penalties
from replicas.transfer import upload

# Subtracted from the score of a token that top-k, top-p or min-p cut. Noise cannot offset it, so that token
# wins only if the guide refuses every token that was kept.
_CUT_PENALTY = 50


class Sampler:
    def __init__(self, kernels: SamplingKernels, sequences: int, size: int, device: torch.device) -> None:
        self._kernels = kernels
        self._penalties = Penalties(sequences, size, device)
        self._device = device

    def sample(self, logits: torch.Tensor, bitmask: np.ndarray, custom_rows: list[DrawnRow]) -> torch.Tensor:
        """A `RECORD` for each row, as integers. The logits are masked in place.

        `custom_rows` need noise, penalties, a bias or logprobs. The other rows are sampled greedily.
        """
        kernels, by_listing = self._kernels, {listing: list[int]() for listing in Listing}
        for each in custom_rows:
            if each.draw.listing:
                by_listing[each.draw.listing].append(each.row)
        top_ids, top_logits, log_totals = kernels.top_logits(logits, TOP_LOGITS)
        unmasked = self._rows(logits, by_listing[Listing.ALL])
        kernels.apply_masks(logits, bitmask)
        drawn_ids, scores = self._draw(logits, [each for each in custom_rows if not each.draw.is_plain])
        drawn_logits = logits.gather(1, drawn_ids.long())
        drawn_ids.masked_fill_(~scores.isfinite(), NO_TOKEN)
        listed = drawn_ids.new_zeros(len(logits), 2 * LISTED + 2)
        self._list(listed, unmasked, drawn_logits)
        self._list(listed, self._rows(logits, by_listing[Listing.ALLOWED]), drawn_logits)
        return _joined(drawn_ids, drawn_logits, top_ids, top_logits, log_totals[:, None], listed)

    def _draw(self, logits: torch.Tensor, adjusted: list[DrawnRow]) -> tuple[torch.Tensor, torch.Tensor]:
        if len(adjusted) < len(logits):
            token_ids, best = self._kernels.best(logits, DRAWN)
        else:
            best = logits.new_empty(len(logits), DRAWN)
            token_ids = torch.empty_like(best, dtype=torch.int32)
        for is_greedy in (True, False):
            alike = [each for each in adjusted if each.draw.sampling.is_greedy is is_greedy]
            for start in range(0, len(alike), self._kernels.rows_at_once):
                rows = alike[start : start + self._kernels.rows_at_once]
                index = upload(np.array([each.row for each in rows]), self._device)
                scores = self._penalties.apply(logits.index_select(0, index), rows)
                chunk_ids, chunk_scores = self._kernels.best(
                    scores if is_greedy else self._noisy(scores, rows), DRAWN
                )
                token_ids.index_copy_(0, index, chunk_ids)
                best.index_copy_(0, index, chunk_scores)
        return token_ids, best

    def _noisy(self, scores: torch.Tensor, rows: list[DrawnRow]) -> torch.Tensor:
        """Applies the temperature, then top-k, top-p and min-p in that order, and then the noise."""
        samplings, size = [each.draw.sampling for each in rows], scores.shape[1]
        settings = [(each.temperature, log(each.min_p) if each.min_p else -inf) for each in samplings]
        temperatures, floors = upload(np.array(settings, np.float32), self._device).T[..., None]
        scores.sub_(scores.amax(dim=1, keepdim=True)).div_(temperatures)
        noisy = self._kernels.gumbel_noise(noise_keys(rows), size).add_(scores)
        top_k = np.array([min(each.top_k or size, size) for each in samplings])
        top_p = np.array([each.top_p for each in samplings])
        if top_k.min() < size or top_p.min() < 1:
            floors = floors.maximum(self._kernels.top_k_top_p_threshold(scores, top_k, top_p)[:, None])
        elif not any(each.min_p for each in samplings):
            return noisy
        return noisy.add_(scores.lt_(floors), alpha=-_CUT_PENALTY)

    def _rows(self, logits: torch.Tensor, rows: list[int]) -> tuple[torch.Tensor, torch.Tensor] | None:
        """The rows' indices on the device, and a copy of their logits."""
        if not rows:
            return None
        index = upload(np.array(rows), self._device)
        return index, logits.index_select(0, index)

    def _list(
        self, listed: torch.Tensor, rows: tuple[torch.Tensor, torch.Tensor] | None, drawn_logits: torch.Tensor
    ) -> None:
        if rows:
            index, logits = rows
            ranks = (logits > drawn_logits[index, :1]).sum(dim=1, keepdim=True, dtype=torch.int32) + 1
            fields = _joined(*self._kernels.best(logits, LISTED), logits.logsumexp(1, keepdim=True), ranks)
            listed.index_copy_(0, index, fields)


def _joined(*fields: torch.Tensor) -> torch.Tensor:
    return torch.cat([each.view(torch.int32) for each in fields], dim=1)
