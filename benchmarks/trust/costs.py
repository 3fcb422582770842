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

from benchmarks.bare import BareEngine, bare_engine
from benchmarks.report import print_rows
from benchmarks.trust.requests import Bench, Task, add_arguments, task_of
from benchmarks.workload import Case, read_workload
from grammar_cache.guiding.loaded import LoadedConstraint

_INDEXED_CHARACTERS = (10_000, 100_000)


def with_quotes(schema: dict[str, Any], values: list[Any], text: str) -> dict[str, Any]:
    """Adds `x-quote` to each string whose expected `values` all occur in `text`."""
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
        assert job.constraint
        constraint = LoadedConstraint.unpack(job.constraint, bench.vocabulary)
        for size in _INDEXED_CHARACTERS:
            sized, started = (text * (size // len(text) + 1))[:size], time.thread_time()
            constraint.quoting((sized,))
            print(f"{size} characters, {name}: {1000 * (time.thread_time() - started):.0f} ms")


def users_text(case: Case) -> str:
    return "\n".join(each["content"] for each in case.messages if each["role"] == "user")


def measure(
    bench: Bench, engine: BareEngine, cases: list[Case]
) -> dict[str, list[tuple[float, float, bool]]]:
    """For each variant and case: its seconds, its share of fields right, and whether options were scored."""
    runs = defaultdict(list)
    for turn, case in enumerate(cases):
        text = users_text(case)
        quoting = task_of(replace(case, schema=with_quotes(case.schema, [case.expected], text)))
        variants = [
            ("plain", task_of(case), False),
            ("fields", task_of(case), True),
            ("quotes", quoting, False),
        ]
        for name, task, wants_fields in variants[turn % 3 :] + variants[: turn % 3]:
            plan, job = bench.prepare(task, fields=wants_fields, cache_salt=name)
            [(events, seconds)] = engine.run([job])
            reply = plan.reply("").whole(events)
            scores_options = any("alternatives" in each for each in reply["choices"][0].get("fields", ()))
            runs[name].append((seconds, fmean(task.judge(reply).values()), scores_options))
    return runs


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    add_arguments(parser)
    options = parser.parse_args(arguments)
    bench, cases = Bench(options.model), read_workload(options.workload, options.limit)
    with bare_engine(bench.settings) as engine:
        runs = measure(bench, engine, cases)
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
    time_indexing(bench, "\n".join(map(users_text, cases)))


if __name__ == "__main__":
    main()
