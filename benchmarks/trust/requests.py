"""Plans requests for the bare engine, at temperature 0."""

import argparse
import json
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from benchmarks.bare import Job
from benchmarks.documents.__main__ import CONTEXT, KV_CACHE_BYTES, job_of
from benchmarks.judge import leaves
from benchmarks.workload import Case
from deployments.config import ModelConfig
from deployments.ingress.plan import Plan
from deployments.ingress.planning import Planner
from deployments.model.reading import read_model_spec
from deployments.wire.chat import ChatRequest
from grammar_cache.errors import join_pointer
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from replicas.model.checkpoints.files import model_folder
from replicas.settings import EngineSettings


class Task(NamedTuple):
    body: dict[str, Any]
    judge: Callable[[dict[str, Any]], dict[str, bool]]
    """Given a reply, whether it has each expected leaf right, by its pointer."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m", help="default: %(default)s")
    parser.add_argument("--limit", type=int, help="take only the first LIMIT requests")


def task_of(case: Case) -> Task:
    body = {"messages": case.messages, "guided_json": case.schema, "schema_in_prompt": False}
    return Task(body, partial(_judge_case, case))


def _judge_case(case: Case, reply: dict[str, Any]) -> dict[str, bool]:
    answered = set(leaves(json.loads(reply["choices"][0]["message"]["content"])))
    return {reduce(join_pointer, leaf[0], ""): leaf in answered for leaf in leaves(case.expected)}


class Bench:
    def __init__(self, model: str) -> None:
        folder = model_folder(model, weights=True)
        self.vocabulary = load_vocabulary(folder, CALL_MARKERS)
        self.settings = EngineSettings(folder, CONTEXT, kv_cache_bytes=KV_CACHE_BYTES, quantization="int8")
        config = ModelConfig(id=folder, max_model_len=CONTEXT, on_max_tokens="close")
        self._planner = Planner(read_model_spec(config))

    def prepare(self, task: Task, **more: Any) -> tuple[Plan, Job]:
        request = ChatRequest.parse({"model": "", "temperature": 0, "max_tokens": 256} | task.body | more)
        plan = self._planner.chat(request, request.constraint("refuse"))
        return plan, job_of(plan, self.vocabulary, constrained=True)
