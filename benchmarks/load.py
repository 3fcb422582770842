"""Sends workloads to any OpenAI-style server, at temperature 0, and judges the answers."""

import argparse
import asyncio
import json
import os
import time
from dataclasses import replace
from typing import Any

import aiohttp
from json_repair import repair_json
from tqdm.asyncio import tqdm_asyncio

from benchmarks.report import Reply, Row, ending_of, print_rows, summarise
from benchmarks.workload import Case, add_workload_arguments, read_workload


def connect(url: str) -> aiohttp.ClientSession:
    """Uses aiohttp, since OpenAI's client would take more CPU than a fast server does."""
    return aiohttp.ClientSession(
        f"{url.rstrip('/')}/",
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Authorization": f"Bearer {os.environ.get('GRAMSERVE_API_KEY') or 'none'}"},
        timeout=aiohttp.ClientTimeout(),
    )


async def ask(http: aiohttp.ClientSession, case: Case, fields: dict[str, Any]) -> Reply:
    body = {"messages": case.messages, "temperature": 0} | fields
    if case.schema is not None:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": case.schema},
        }
    if case.is_streamed:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    started = time.perf_counter()
    try:
        async with http.post("chat/completions", json=body) as response:
            data = await response.read()
    except aiohttp.ClientError:
        return Reply(case, "no reply", time.perf_counter() - started)
    seconds = time.perf_counter() - started
    if not response.ok:
        return Reply(case, "5xx" if response.status >= 500 else "refused", seconds)
    events = (line[6:] for line in data.split(b"\n") if line.startswith(b"data: {"))
    chunks = list(map(json.loads, events if case.is_streamed else [data]))
    if not chunks or not chunks[-1].get("usage"):  # the stream failed on its way
        return Reply(case, "5xx", seconds)
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    text = "".join(
        choice["delta" if case.is_streamed else "message"].get("content") or "" for choice in choices
    )
    last = next(choice for choice in reversed(choices) if choice.get("finish_reason"))
    ending = ending_of(last["finish_reason"], last.get("constraint_status"))
    return Reply(case, ending, seconds, text, chunks[-1]["usage"]["completion_tokens"])


async def ask_all(
    url: str, name: str, cases: list[Case], clients: int, fields: dict[str, Any]
) -> tuple[list[Reply], float]:
    """The replies, and the seconds that they took together. With no `model`, it asks the server's first."""
    slots = asyncio.Semaphore(clients)
    async with connect(url) as http:
        if not fields.get("model"):
            async with http.get("models", raise_for_status=True) as response:
                fields = fields | {"model": (await response.json())["data"][0]["id"]}

        async def ask_in_turn(case: Case) -> Reply:
            async with slots:
                return await ask(http, case, fields)

        started = time.perf_counter()
        # Creating the tasks here makes them acquire the semaphore in order.
        tasks = [asyncio.create_task(ask_in_turn(case)) for case in cases]
        return await tqdm_asyncio.gather(*tasks, desc=name), time.perf_counter() - started


def measure_server(options: argparse.Namespace) -> list[Row]:
    fields = {"model": options.model, "max_tokens": options.max_tokens, "on_max_tokens": "close"}
    fields, rows = fields | options.extra_body, []
    for path in options.workloads:
        cases, name = read_workload(path, options.limit), f"{path.stem}, server"
        replies, seconds = asyncio.run(ask_all(options.url, name, cases, options.concurrency, fields))
        rows.append(summarise(name, list(map(repaired, replies)) if options.repair else replies, seconds))
    return rows


def repaired(reply: Reply) -> Reply:
    if reply.ending != "truncated":
        return reply
    return replace(reply, ending="closed", text=str(repair_json(reply.text)))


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
    parser.add_argument("--repair", action="store_true", help="close truncated answers with json-repair")
    print_rows(measure_server(parser.parse_args(arguments)))


if __name__ == "__main__":
    main()
