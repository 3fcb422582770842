"""A step of an unmodified transformers model. This is the general path."""

import torch
from transformers import PreTrainedModel

from replicas.model.attention import PagedAttention
from replicas.model.layout import lay_out
from replicas.scheduling.sequence import Span


class UnfusedStep:
    def __init__(
        self, model: PreTrainedModel, cache: torch.Tensor, windows: list[int | None], page_size: int
    ) -> None:
        self.model = model
        self._cache = cache
        self._windows = windows
        self._page_size = page_size

    def __call__(self, spans: list[Span]) -> torch.Tensor:
        layout = lay_out(spans, self._page_size, self._cache.device)
        output = self.model(
            input_ids=layout.token_ids[None],
            position_ids=layout.positions[None],
            logits_to_keep=layout.logit_rows,
            use_cache=False,
            attend=PagedAttention(self._cache, self._windows, layout),
        )
        logits: torch.Tensor = output.logits[0]
        return logits
