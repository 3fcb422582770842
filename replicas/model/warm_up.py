"""Dummy batches, to compile kernels and to profile memory before the first request."""

from math import ceil

from replicas.ipc.records import Listing
from replicas.request import Sampling
from replicas.sampling.draw import Draw, DrawnRow
from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings

_COSTLIEST = Sampling(top_p=0.9, repetition_penalty=1.1, logit_bias={0: 1})


def dummy_batch(*spans: tuple[int, int]) -> Batch:
    """Each span is (tokens, logit rows). All spans write to page 0 and snapshot 0."""

    def span(index: int, tokens: int, logits: int) -> Span:
        pages, snapshots = [0] * ceil(tokens / PAGE_SIZE), {tokens - max(logits - 1, 0): 0}
        return Span(Sequence([], pages=pages, snapshots=snapshots, index=index), 0, (0,) * tokens, logits)

    return Batch.of([span(index, *each) for index, each in enumerate(spans)])


def largest_batch(settings: EngineSettings) -> Batch:
    """As many sequences, tokens and rows of logits as a step may have. The first spans are the longest."""
    sequences = min(settings.max_batch_size, settings.max_step_tokens)
    tokens, logits, spans = settings.max_step_tokens - sequences, settings.max_logit_rows - sequences, []
    for _ in range(sequences):
        more = min(tokens, settings.max_model_len - 1)
        spans.append((1 + more, 1 + (drafted := min(logits, more))))
        tokens, logits = tokens - more, logits - drafted
    return dummy_batch(*spans)


def dummy_sampling_rows(count: int) -> list[DrawnRow]:
    """Rows whose settings exercise every kernel of the sampler."""
    draw, sequence = Draw(_COSTLIEST, 0, 0, prompt_length=1, listing=Listing.ALL), Sequence([0, 0])
    return [DrawnRow(row, draw, sequence) for row in range(count)]
