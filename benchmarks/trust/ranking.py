"""How well `confidence` tells wrong fields from right ones, beside the least token probability in a value.

All scores are of the same answers. A field is a leaf that the model wrote, and is wrong unless expected.
"""

import argparse
from collections.abc import Iterator
from itertools import accumulate
from math import exp
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.bare import BareEngine, bare_engine
from benchmarks.report import Row, print_rows
from benchmarks.trust.requests import Bench, Task, add_arguments, tasks_of
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import Delta, Event
from replicas.fields.leaves import json_leaves

SCORES = {"confidence": "#1f6feb", "least token probability": "#9aa4b2", "least before the mask": "#d0a060"}


def scores_of(
    choice: dict[str, Any], events: list[Event], vocabulary: Vocabulary
) -> Iterator[tuple[str, list[float]]]:
    deltas = [event for event in events if isinstance(event, Delta) and event.evidence]
    tokens = [vocabulary.tokens[token_id] for delta in deltas for token_id in delta.token_ids]
    masked = [exp(each.logprob) for delta in deltas for each in delta.logprobs]
    unmasked = [exp(each.logit - each.log_total) for delta in deltas for each in delta.evidence]
    calls = choice["message"].get("tool_calls")
    text = calls[0]["function"]["arguments"] if calls else choice["message"]["content"]
    ends = np.array([*accumulate(map(len, tokens))]) - b"".join(tokens).rindex(text.encode())
    confidence = {each["pointer"]: each["confidence"] for each in choice["fields"]}
    for leaf in json_leaves(text, 0, is_cut=False):
        if leaf.kind not in ("array", "separator", "key") and leaf.pointer in confidence:
            start, stop = (len(text[:offset].encode()) for offset in (leaf.start, leaf.stop))
            own = slice(ends.searchsorted(start, "right"), ends.searchsorted(stop) + 1)
            yield leaf.pointer, [confidence[leaf.pointer], min(masked[own]), min(unmasked[own])]


def auroc(scores: np.ndarray, is_right: np.ndarray) -> float:
    """The chance that a right field scores above a wrong one. A tie counts half."""
    return float(np.sign(scores[is_right, None] - scores[~is_right]).mean() + 1) / 2


def measure(bench: Bench, engine: BareEngine, tasks: list[Task]) -> list[np.ndarray]:
    """For each field: its scores, whether it is right, and whether any value was expected in its place."""
    plans, jobs = zip(*(bench.prepare(task, fields=True, logprobs=True) for task in tasks), strict=True)
    fields = []
    for task, plan, (events, _) in zip(tasks, plans, engine.run(list(jobs), name="requests"), strict=True):
        right = task.judge(reply := plan.reply("").whole(events))
        found = scores_of(reply["choices"][0], events, bench.vocabulary)
        fields += [(scores, right.get(pointer, False), pointer in right) for pointer, scores in found]
    return list(map(np.array, zip(*fields, strict=True)))


def summary(name: str, scores: np.ndarray, is_right: np.ndarray) -> Row:
    wrong, reviewed = int((~is_right).sum()), scores[:, 0].argsort()[: len(scores) // 5]
    row: Row = {"fields": name, "count": len(scores), "wrong": wrong}
    row |= {label: auroc(column, is_right) for label, column in zip(SCORES, scores.T, strict=True)}
    return row | {"caught in a fifth": (~is_right[reviewed]).sum() / wrong}


def draw(results: dict[str, tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    figure = Figure(figsize=(3.6 * len(results), 3.2), layout="constrained")
    for axes, (name, (scores, is_right)) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        for column, (label, colour) in zip(scores.T, SCORES.items(), strict=True):
            caught = np.cumsum([0, *~is_right[column.argsort()]])
            axes.plot(np.linspace(0, 100, len(caught)), 100 * caught / caught[-1], label=label, color=colour)
        axes.set(
            title=name, xlabel="fields reviewed, %", ylabel="errors caught, %", xlim=(0, 100), ylim=(0, 101)
        )
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="+", help="JSON Lines files, or a half of the documents: tune or report"
    )
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    add_arguments(parser)
    options = parser.parse_args(arguments)
    bench, results, rows = Bench(options.model), {}, list[Row]()
    with bare_engine(bench.settings) as engine:
        measured = {name: measure(bench, engine, tasks_of(name, options.limit)) for name in options.workloads}
    for name, (scores, is_right, is_expected) in measured.items():
        name = "documents" if name in ("tune", "report") else Path(name).stem
        results[name] = scores, is_right
        rows.append(summary(f"{name}, all written", scores, is_right))
        rows.append(summary(f"{name}, in expected places", scores[is_expected], is_right[is_expected]))
    print_rows(rows, digits=3)
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
