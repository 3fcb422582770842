"""How many real tool requests a model gets right under masks and with none, and how well it knows which.

The requests have the form of the Berkeley Function Calling Leaderboard: each argument lists its right values.
Every second one is run, since the rules of confidence were chosen on the others.
"""

import argparse
import gzip
import json
import re
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.bare import Job, bare_engine
from benchmarks.documents.scoring import first_object
from benchmarks.report import Row, print_rows
from benchmarks.trust.requests import Bench, Task, add_arguments
from gramserve.evaluation.statistics import auroc

_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_LEFT_OUT = ""


def read_calls(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt") as lines:
        return list(map(json.loads, lines))


def body_of(case: dict[str, Any]) -> dict[str, Any]:
    tools = [each | {"parameters": _schema(each["parameters"])} for each in case["function"]]
    return {
        "messages": case["question"][0],
        "tools": tools,
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }


def _schema(python: dict[str, Any]) -> dict[str, Any]:
    schema = {key: value for key, value in python.items() if (key, value) != ("type", "any")}
    if "type" in schema:
        schema["type"] = _TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        schema["items"] = _schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {key: _schema(each) for key, each in schema["properties"].items()}
    return schema


def arguments_right(arguments: dict[str, Any], expected: dict[str, list[Any]]) -> dict[str, bool]:
    return {
        key: any(_is_same(arguments.get(key, _LEFT_OUT), each) for each in expected.get(key, ()))
        for key in {**expected, **arguments}
    }


def _is_same(value: Any, option: Any) -> bool:
    """Case, spacing and punctuation do not count, as on the leaderboard."""
    match value, option:
        case dict(), dict():
            return all(
                arguments_right(
                    value, {k: v if isinstance(v, list) else [v] for k, v in option.items()}
                ).values()
            )
        case list(), list():
            return len(value) == len(option) and all(map(_is_same, value, option))
        case str(), str():
            return re.sub(r"[\s,./_*^-]", "", value.lower()) == re.sub(r"[\s,./_*^-]", "", option.lower())
    return bool(value == option) and isinstance(value, bool) == isinstance(option, bool)


def judged(case: dict[str, Any], choice: dict[str, Any]) -> dict[str, bool] | None:
    """Whether each argument is right, or None if the answer has no readable call of the right tool."""
    [(name, expected)] = case["ground_truth"][0].items()
    calls = [each["function"] for each in choice["message"].get("tool_calls", ())]
    call = calls[0] if calls else first_object(choice["message"]["content"] or "") or {}
    arguments = first_object(given) if isinstance(given := call.get("arguments"), str) else given
    return (
        arguments_right(arguments, expected)
        if call.get("name") == name and isinstance(arguments, dict)
        else None
    )


def summary(name: str, cases: list[dict[str, Any]], choices: list[dict[str, Any]]) -> Row:
    verdicts = [judged(case, choice) for case, choice in zip(cases, choices, strict=True)]
    scored = [
        (min(confidences), is_right)
        for choice, verdict in zip(choices, verdicts, strict=True)
        for key, is_right in (verdict or {}).items()
        if (
            confidences := [
                e["confidence"] for e in choice.get("fields", ()) if e["pointer"].split("/")[1] == key
            ]
        )
    ]
    is_right = np.array([each for _, each in scored])
    return {
        "run": name,
        "requests": len(cases),
        "no call": verdicts.count(None),
        "calls right": fmean(each is not None and all(each.values()) for each in verdicts),
        "AUROC of arguments": auroc([each for each, _ in scored], is_right)
        if len({*is_right}) == 2
        else None,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path, help="gzipped JSON Lines of {question, function, ground_truth}")
    add_arguments(parser)
    options = parser.parse_args(arguments)
    bench, cases = Bench(options.model), read_calls(options.calls)[1::2][: options.limit]
    rows = []
    with bare_engine(bench.settings) as engine:
        for name, is_masked in (("gramserve", True), ("no constraint", False)):
            plans, jobs = zip(
                *(bench.prepare(Task(body_of(case), dict), fields=is_masked) for case in cases), strict=True
            )
            answers = engine.run([job if is_masked else Job(job.request) for job in jobs], name=name)
            choices = [
                plan.reply("").whole(events)["choices"][0]
                for plan, (events, _) in zip(plans, answers, strict=True)
            ]
            rows.append(summary(name, cases, choices))
    print_rows(rows, digits=3)


if __name__ == "__main__":
    main()
