"""Drives a runner as the engine would, and compares each row of logits with plain transformers."""

import random
from collections import Counter

import torch
from transformers import AutoConfig

from replicas.model.architectures.towers import auto_class
from replicas.scheduling.batch import Batch
from replicas.scheduling.scheduler import Scheduler, StepLimits
from replicas.scheduling.sequence import Sequence


def random_tokens(count, seed):
    return random.Random(seed).choices(range(256), k=count)


def plain_model(folder):
    config = AutoConfig.from_pretrained(folder)
    return auto_class(config).from_pretrained(
        folder, dtype="float32", attn_implementation="eager", experts_implementation="eager"
    )


def spoil_memory(runner):
    """As uninitialised memory may be."""
    for layer in (*runner.cache.layers, *(layer[:-1] for layer in runner.states.layers)):
        layer.fill_(torch.nan)


def _fresh(old):
    return Sequence(list(old.tokens), salt=old.salt, images=old.images, adapter=old.adapter)


class Traffic:
    def __init__(self, runner, folder, step_tokens, tolerance=1e-3, reference=None):
        """`reference` gives the logits of a sequence's tokens, if it has more to it than those."""
        self.seen = Counter()
        self._runner, plain = runner, None if reference else plain_model(folder)
        self._reference = reference or (lambda _, tokens: plain(tokens, use_cache=False).logits)
        self._step_tokens, self._tolerance = step_tokens, tolerance
        self._random = random.Random(0)
        self._final_lengths = {}
        self._restart()

    def answer(self, prompts, new_tokens, dies_at_step=None):
        for prompt in prompts:
            sequence = _fresh(prompt) if isinstance(prompt, Sequence) else Sequence(list(prompt))
            self._final_lengths[sequence] = len(sequence.tokens) + new_tokens
            self._scheduler.add(sequence)
        for step in range(500):
            if not self._final_lengths:
                return
            if step == dies_at_step:
                self._restart()
            self._step()
        raise AssertionError("some sequences never ended")

    def _restart(self):
        """Only the tokens outlive a replica."""
        spoil_memory(self._runner)
        self._scheduler = Scheduler(
            self._runner.new_pool(), StepLimits(8, self._step_tokens, self._step_tokens, 8)
        )
        self._final_lengths = {_fresh(old): length for old, length in self._final_lengths.items()}
        for sequence in self._final_lengths:
            self._scheduler.add(sequence)
            self.seen["resume"] += 1

    def _step(self):
        running = set(self._scheduler.running)
        for sequence in self._final_lengths:
            length = min(self._tokens_left(sequence) - 1, self._random.choice([0, 1, 3, 6]))
            sequence.spec_token_ids = tuple(self._random.choices(range(256), k=length))
        spans = self._scheduler.schedule()
        self.seen["preemption"] += len(running - set(self._scheduler.running))
        logits = self._runner.run(Batch.of(spans)).cpu()
        self._scheduler.commit(spans)
        for span, rows in zip(spans, logits.split([span.logits for span in spans]), strict=True):
            self.seen["chunk"] += not span.logits
            self.seen["reuse"] += bool(span.sequence.num_cached_tokens)
            if span.logits:
                self._compare(span, rows)
                self._advance(span)

    @torch.inference_mode()
    def _compare(self, span, rows):
        tokens = torch.tensor([[*span.sequence.tokens, *span.draft]])
        expected = self._reference(span.sequence, tokens)[0, -span.logits :]
        torch.testing.assert_close(rows, expected, atol=self._tolerance, rtol=0)

    def _advance(self, span):
        sequence, accepted = span.sequence, self._random.randint(0, len(span.draft))
        self.seen.update(accepted_draft=accepted, rejected_draft=len(span.draft) - accepted)
        self._scheduler.advance(
            sequence, len(sequence.tokens), [*span.draft[:accepted], self._random.randrange(256)]
        )
        if not self._tokens_left(sequence):
            self._scheduler.remove(sequence)
            del self._final_lengths[sequence]
        elif self._random.random() < 0.2:
            least = sequence.images[-1].positions[-1] + 3 if sequence.images else 1
            kept = max(least, len(sequence.tokens) - self._random.choice([0, 1, 2, 9]))
            self._scheduler.advance(sequence, kept, [])
            self.seen["take_back"] += 1

    def _tokens_left(self, sequence):
        return self._final_lengths[sequence] - len(sequence.tokens)
