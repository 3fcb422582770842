"""What `fields` costs, and what `x-quote` changes. The variants of each request run in turn, one at a time.

A string is made a quote if its expected value stands in the request, as the author of a schema would know.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.documents.__main__ import run
from benchmarks.report import print_rows
from benchmarks.trust.requests import Bench, Task, add_arguments, task_of
from benchmarks.workload import read_workload

_INDEXED_CHARACTERS = (10_000, 100_000)


def with_quotes(schema: dict[str, Any], values: list[Any], text: str) -> dict[str, Any]:
    """`values` are those that are expected under this schema."""
    if "properties" in schema:
        objects = [each for each in values if isinstance(each, dict)]
        held = {
            k: with_quotes(s, [o[k] for o in objects if k in o], text)
            for k, s in schema["properties"].items()
        }
        return schema | {"properties": held}
    if isinstance(schema.get("items"), dict):
        items = [item for each in values if isinstance(each, list) for item in each]
        return schema | {"items": with_quotes(schema["items"], items, text)}
    is_copied = values and all(isinstance(each, str) and each and each in text for each in values)
    return schema | {"x-quote": True} if is_copied and not schema.keys() & {"enum", "const"} else schema


def time_indexing(bench: Bench, text: str) -> None:
    for name, keywords in (("a free quote", {}), ("a pattern that nothing fits", {"pattern": r"\d{12}"})):
        schema = {"type": ["string", "null"], "x-quote": True, **keywords}
        _, job = bench.prepare(
            Task({"messages": [{"role": "user", "content": ""}], "guided_json": schema}, dict)
        )
        for size in _INDEXED_CHARACTERS:
            sized = replace(
                job, request=replace(job.request, quotable=((text * (size // len(text) + 1))[:size],))
            )
            started = time.thread_time()
            sized.with_quotes_bound()
            print(f"{size} characters, {name}: {1000 * (time.thread_time() - started):.0f} ms")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    add_arguments(parser)
    options = parser.parse_args(arguments)
    bench, runs, texts = Bench(options.model), defaultdict(list), []
    for turn, case in enumerate(read_workload(options.workload, options.limit)):
        texts.append(text := "\n".join(each["content"] for each in case.messages if each["role"] == "user"))
        quoting = task_of(replace(case, schema=with_quotes(case.schema, [case.expected], text)))
        variants = [
            ("plain", task_of(case), False),
            ("fields", task_of(case), True),
            ("quotes", quoting, False),
        ]
        for name, task, wants_fields in variants[turn % 3 :] + variants[: turn % 3]:
            plan, job = bench.prepare(task, fields=wants_fields, cache_salt=name)
            started = time.perf_counter()
            [events] = run(bench.core, [job.with_quotes_bound()])
            reply, seconds = plan.reply("").whole(events), time.perf_counter() - started
            scores_options = any("alternatives" in each for each in reply["choices"][0].get("fields", ()))
            runs[name].append((seconds, fmean(task.judge(reply).values()), scores_options))
    simple = [not scores_options for _, _, scores_options in runs["fields"]]
    print_rows(
        [
            {
                "request": name,
                "fields right": fmean(right for _, right, _ in each),
                "seconds": sum(seconds for seconds, _, _ in each),
                f"in the {sum(simple)} without alternatives": sum(
                    e[0] for e, s in zip(each, simple, strict=True) if s
                ),
            }
            for name, each in runs.items()
        ],
        digits=3,
    )
    time_indexing(bench, "\n".join(texts))


if __name__ == "__main__":
    main()
