"""How many fields a model gets right on realistic documents and tool requests, at temperature 0.

Requests are planned as the server plans them, and run on the bare engine.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

from benchmarks.bare import Job, bare_engine
from benchmarks.documents.cases import Document, read_documents
from benchmarks.documents.scoring import fields_right, first_object
from benchmarks.report import Row, print_rows
from deployments.config import ModelConfig
from deployments.ingress.plan import Plan
from deployments.ingress.planning import Planner
from deployments.model.reading import read_model_spec
from deployments.wire.chat import ChatRequest
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.model.checkpoints.files import model_folder
from replicas.settings import EngineSettings, Quantization

CONTEXT = 2048
KV_CACHE_BYTES = 6 * 2**30
INSTRUCTION = "Extract the data from this document as JSON."


def body_of(document: Document) -> dict[str, Any]:
    if not document.call:
        schema = {"name": document.model.__name__, "schema": document.model.model_json_schema()}
        return {
            "messages": [{"role": "user", "content": f"{INSTRUCTION}\n\n{document.text}"}],
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
    tools = [
        {"name": name, "description": tool.__doc__, "parameters": tool.model_json_schema()}
        for name, tool in document.tools.items()
    ]
    messages = [{"role": "user", "content": document.text}]
    return {"messages": messages, "tools": tools, "tool_choice": "required", "parallel_tool_calls": False}


def job_of(plan: Plan, vocabulary: Vocabulary, constrained: bool) -> Job:
    [request] = plan.requests
    if not (constrained and plan.constraint):
        return Job(request)
    return Job(request, compile_constraint(plan.constraint, vocabulary))


def judged(document: Document, reply: dict[str, Any]) -> dict[str, Any]:
    [choice] = reply["choices"]
    text = choice["message"]["content"] or ""
    for call in choice["message"].get("tool_calls", ()):
        text = '{{"name": "{name}", "arguments": {arguments}}}'.format(**call["function"])
    return {
        "id": document.id,
        "text": text,
        "status": choice.get("constraint_status"),
        "parses": (answer := first_object(text)) is not None,
        "right": fields_right(document, answer),
    }


def summary(name: str, answers: list[dict[str, Any]], others: dict[str, dict[str, Any]]) -> Row:
    row: Row = {
        "requests": name,
        "fields": sum(len(answer["right"]) for answer in answers),
        "fields right %": 100 * fmean(right for answer in answers for right in answer["right"].values()),
        "parse": sum(answer["parses"] for answer in answers),
        "closed early": sum(answer["status"] == "closed_early" for answer in answers),
    }
    changes = [
        right - others[answer["id"]]["right"][path]
        for answer in answers
        if others and others[answer["id"]]["parses"]
        for path, right in answer["right"].items()
    ]
    return (
        row | {"compared": len(changes), "won": changes.count(1), "lost": changes.count(-1)}
        if others
        else row
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m", help="default: %(default)s")
    parser.add_argument("--quantization", choices=get_args(Quantization), default="auto")
    parser.add_argument("--half", choices=("tune", "report"), default="report")
    parser.add_argument("--only", choices=("documents", "calls"))
    parser.add_argument("--every", type=int, default=1, help="take only every EVERY-th request")
    parser.add_argument("--max-tokens", type=int, default=256, help="default: %(default)s")
    parser.add_argument("--extra-body", type=json.loads, default={}, help="more request fields, as JSON")
    parser.add_argument("--unconstrained", action="store_true", help="send the same prompts with no masks")
    parser.add_argument("--output", type=Path, help="write the answers here, as JSON Lines")
    parser.add_argument("--against", type=Path, help="count fields won and lost beside those answers")
    options = parser.parse_args(arguments)

    documents = read_documents(options.half)[:: options.every]
    documents = [each for each in documents if options.only in (None, "calls" if each.call else "documents")]
    folder = model_folder(options.model, weights=True)
    planner = Planner(read_model_spec(ModelConfig(id=folder, max_model_len=CONTEXT, on_max_tokens="close")))
    vocabulary = load_vocabulary(folder, CALL_MARKERS)
    fields = {
        "model": options.model,
        "temperature": 0,
        "max_tokens": options.max_tokens,
        **options.extra_body,
    }
    requests = [ChatRequest.parse(body_of(document) | fields) for document in documents]
    plans = [planner.chat(request, request.constraint("refuse")) for request in requests]
    jobs = [job_of(plan, vocabulary, not options.unconstrained) for plan in plans]
    settings = EngineSettings(
        folder, CONTEXT, kv_cache_bytes=KV_CACHE_BYTES, quantization=options.quantization
    )
    with bare_engine(settings) as engine:
        started = time.perf_counter()
        events = [answer.events for answer in engine.run(jobs, name="requests")]
        minutes, totals = (time.perf_counter() - started) / 60, engine.totals()
    answers = [
        judged(document, plan.reply("").whole(answer_events))
        for document, plan, answer_events in zip(documents, plans, events, strict=True)
    ]

    if options.output:
        options.output.write_text("".join(json.dumps(answer) + "\n" for answer in answers))
    lines = options.against.read_text().splitlines() if options.against else []
    others = {answer["id"]: answer for answer in map(json.loads, lines)}
    groups: dict[str, list[dict[str, Any]]] = {}
    for document, answer in zip(documents, answers, strict=True):
        groups.setdefault("calls" if document.call else "documents", []).append(answer)
    print_rows([summary(name, group, others) for name, group in (groups | {"all": answers}).items()])
    print(f"{len(jobs) / minutes:.1f} answers a minute")
    print(
        ", ".join(
            f"{totals.get(name, 0)} {name}"
            for name in ("prompt_tokens", "generated_tokens", "rewound_tokens")
        )
    )


if __name__ == "__main__":
    main()
