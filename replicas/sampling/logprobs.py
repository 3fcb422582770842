"""Log-probabilities among the tokens that the mask allows, before penalties, bias and temperature."""

import torch

from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import TokenLogprob


def token_logprob(
    logits: torch.Tensor, token_id: int, alternatives: int, vocabulary: Vocabulary
) -> TokenLogprob:
    logprobs = logits.log_softmax(dim=0)
    top = logprobs.topk(min(alternatives, len(logprobs)))
    pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    allowed = (TokenLogprob(vocabulary.spelling(i), logprob) for i, logprob in pairs if logprob > -torch.inf)
    return TokenLogprob(vocabulary.spelling(token_id), float(logprobs[token_id]), tuple(allowed))
