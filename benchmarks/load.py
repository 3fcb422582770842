"""Sends workloads to any OpenAI-style server, at temperature 0, and judges the answers."""

import argparse
import asyncio
import json
import os
import time
from dataclasses import replace
from typing import Any

import openai
from json_repair import repair_json
from tqdm import tqdm
from tqdm.asyncio import tqdm_asyncio

from benchmarks.report import Reply, Row, ending_of, print_rows, summarise
from benchmarks.workload import Case, add_workload_arguments, read_workload


async def ask(client: openai.AsyncOpenAI, case: Case, fields: dict[str, Any]) -> Reply:
    schema_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": case.schema}}
    body = {"messages": case.messages, "response_format": schema_format, "temperature": 0} | fields
    started = time.perf_counter()
    try:
        completion = await client.post("/chat/completions", body=body, cast_to=dict[str, Any])
    except openai.APIStatusError as error:
        return Reply(case, "5xx" if error.status_code >= 500 else "refused", time.perf_counter() - started)
    except openai.APIConnectionError:
        return Reply(case, "no reply", time.perf_counter() - started)
    [choice] = completion["choices"]
    return Reply(
        case,
        ending_of(choice["finish_reason"], choice.get("constraint_status")),
        time.perf_counter() - started,
        choice["message"]["content"] or "",
        completion["usage"]["completion_tokens"],
    )


async def measure_server(options: argparse.Namespace) -> list[Row]:
    key = os.environ.get("GRAMSERVE_API_KEY") or "none"
    slots = asyncio.Semaphore(options.concurrency)
    rows = []
    async with openai.AsyncOpenAI(base_url=options.url, api_key=key, max_retries=0) as client:
        model = options.model or (await client.models.list()).data[0].id
        fields = {"model": model, "max_tokens": options.max_tokens} | options.extra_body

        async def ask_in_turn(case: Case) -> Reply:
            async with slots:
                return await ask(client, case, fields)

        for path in options.workloads:
            cases, name = read_workload(path, options.limit), f"{path.stem}, server"
            started = time.perf_counter()
            # As tasks, so that they take their turns in the file's order.
            tasks = [asyncio.create_task(ask_in_turn(case)) for case in cases]
            replies = await tqdm_asyncio.gather(*tasks, desc=name)
            seconds = time.perf_counter() - started
            rows.append(summarise(name, list(map(repaired, replies)) if options.repair else replies, seconds))
    return rows


def repaired(reply: Reply) -> Reply:
    if reply.ending != "truncated":
        return reply
    return replace(reply, ending="closed", text=str(repair_json(reply.text)))


def measure_baseline(options: argparse.Namespace) -> list[Row]:
    from benchmarks.baseline import Baseline  # loads torch, which measuring a server does not need

    baseline = Baseline(options.baseline, options.baseline_dtype)
    rows = []
    for path in options.workloads:
        cases, name = read_workload(path, options.limit), f"{path.stem}, transformers"
        started = time.perf_counter()
        replies = [baseline.answer(case, options.max_tokens) for case in tqdm(cases, desc=name)]
        rows.append(summarise(name, replies, time.perf_counter() - started))
    return rows


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="GRAMSERVE_API_KEY, if set, is the Bearer token."
    )
    add_workload_arguments(parser)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1", help="default: %(default)s")
    parser.add_argument("--model", help="default: the first that the server lists")
    parser.add_argument(
        "--extra-body", type=json.loads, default={}, help="a JSON object of more request fields"
    )
    parser.add_argument(
        "--baseline", metavar="MODEL_ID", help="then run transformers.generate, one at a time"
    )
    parser.add_argument("--repair", action="store_true", help="close truncated answers with json-repair")
    parser.add_argument("--baseline-dtype", default="auto", help="default: the checkpoint's")
    options = parser.parse_args(arguments)
    rows = asyncio.run(measure_server(options))
    if options.baseline:
        rows += measure_baseline(options)
    print_rows(rows)


if __name__ == "__main__":
    main()
