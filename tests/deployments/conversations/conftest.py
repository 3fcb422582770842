"""A request's whole way, from its body to its reply, with a script in place of the model and no Ray."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch

from deployments.config import ModelConfig
from deployments.ingress.attachments import Attachments
from deployments.ingress.failures import as_gramserve_errors
from deployments.ingress.planning import Planner
from deployments.model.reading import read_model_spec
from deployments.wire.chat import ChatRequest
from deployments.wire.responses import ResponseRequest
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from replicas.events import Finish
from replicas.settings import EngineSettings
from tests.replicas.engine.inline import speculation
from tests.replicas.families import family_tokenizer, save_family
from tests.replicas.workers.scripted import ScriptedEngine


class Stage:
    def __init__(self, family, folder, control_tokens, tool_format, words):
        folder = save_family(family, folder, control_tokens, words)
        self.tokenizer = family_tokenizer(family, control_tokens, words)
        self.vocabulary = load_vocabulary(folder, CALL_MARKERS)
        self.planner = Planner(read_model_spec(ModelConfig(id=folder, tool_format=tool_format)))
        self._engine = ScriptedEngine(speculation(EngineSettings(folder, 4096), self.vocabulary))
        self._compiled = cache(lambda constraint: compile_constraint(constraint, self.vocabulary))

    def plan(self, api=None, **fields):
        kind, turns = (
            (ResponseRequest, {})
            if "input" in fields
            else (ChatRequest, {"messages": [{"role": "user", "content": "Hi"}]})
        )
        with as_gramserve_errors():
            request = (api or kind).parse({"model": "m", "seed": 0, **turns, **fields})
            if files := [file for _, file in request.files()]:
                with ThreadPoolExecutor() as thread:  # some tests have an event loop already
                    read = thread.submit(asyncio.run, Attachments(()).read(files, False, "messages"))
                request = request.with_documents(read.result())
            plan = self.planner.chat(request, request.constraint("refuse"))
            self.verdict = plan.constraint and self._compiled(plan.constraint).verdict
            return plan.fitted(self.verdict.min_budget if self.verdict else 1, 4096)

    def run(self, script, **fields):
        """The reply and its chunks. `script` is the wanted text, several with their chances, or a seed."""
        plan = self.plan(**fields)
        batches, streaming = self.generate(plan, script), plan.reply("id")
        chunks = [chunk for batch in batches if batch for chunk in streaming.chunks(batch)]
        return plan.reply("id").whole(event for batch in batches for event in batch), chunks

    def generate(self, plan, script):
        """The events of each step."""
        [self.request] = plan.requests
        engine, prompt_length = self._engine, len(self.request.prompt_ids)
        prefer = {str: self._wanting, int: self._rambling, dict: self._wavering}[type(script)](script)
        batches = [engine.start(self.request, plan.constraint and self._compiled(plan.constraint))]
        while not any(isinstance(event, Finish) for event in batches[-1]):
            batches.append(engine.step(prefer(engine.tokens[prompt_length:])))
        tokens, self.loaded = engine.finished
        self.output = tokens[prompt_length:]
        return batches

    def _wavering(self, chances):
        """Left free, this model writes each text with its chance, and then ends."""
        texts = [
            ([*self._ids(text), self.tokenizer.eos_token_id], chance) for text, chance in chances.items()
        ]

        def prefer(output):
            weights = self._wanting("")(output).exp() * 1e-12
            for ids, chance in texts:
                if len(output) < len(ids) and ids[: len(output)] == output:
                    weights[ids[len(output)]] += chance
            return weights.log()

        return prefer

    def _wanting(self, text):
        """Thrown off its text, this model ends as soon as it may."""
        wanted, habit = self._ids(text), torch.zeros(len(self.vocabulary.tokens))
        habit[self._ids('<end>"}0')] = torch.tensor([9.0, 8, 7, 6])

        def prefer(output):
            logits = habit.clone()
            if len(output) < len(wanted) and output == wanted[: len(output)]:
                logits[wanted[len(output)]] = 20
            return logits

        return prefer

    def _rambling(self, seed):
        liking = torch.zeros(len(self.vocabulary.tokens))
        liking[256:] = liking[self._ids('"{}],')] = random.Random(seed).uniform(0, 3)
        liking[self.tokenizer.eos_token_id] = -1
        start = torch.zeros_like(liking)
        start[self._ids("{<tool_call>[TOOL_CALLS]")] = 3

        def prefer(output):
            generator = torch.Generator().manual_seed(hash((seed, *output)) % 2**32)
            return torch.randn(len(liking), generator=generator) + (liking if output else start)

        return prefer

    def _ids(self, text):
        return self.tokenizer.encode(text)


@pytest.fixture(scope="session")
def stage(tmp_path_factory):
    @cache
    def stage_for(family, control_tokens=(), tool_format="auto", words=()):
        return Stage(family, tmp_path_factory.mktemp(family), control_tokens, tool_format, words)

    return stage_for
