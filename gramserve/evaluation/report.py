"""Prints how runs compare with their labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from gramserve.batch.answers import Answer, as_json, as_text
from gramserve.batch.shapes import END, Steps, name_of
from gramserve.batch.snapshot import Entry
from gramserve.evaluation.judging import JudgedEntry, Judgement
from gramserve.evaluation.statistics import Share, auroc, difference, share_of

_WORST = 8
_SHOWN_CHARACTERS = 70
_BAR_WIDTH = 40


class JudgedRow(NamedTuple):
    entry: Entry
    answer: Answer
    judgement: Judgement


class Run(NamedTuple):
    name: str
    rows: list[JudgedRow]

    def counts(self, field: Steps | None = None) -> np.ndarray:
        """For each row: how many of the field's values are right, and how many there are."""
        rows = (
            [each.is_right for each in row.judgement.verdicts if field in (None, each.field)]
            for row in self.rows
        )
        return np.array([(sum(each), len(each)) for each in rows])

    def whole_rows(self) -> np.ndarray:
        right, values = self.counts().T
        return np.stack([right == values, np.ones_like(values)], axis=1)

    def entries(self) -> list[JudgedEntry]:
        return [each for row in self.rows for each in row.judgement.entries]


def print_report(runs: Sequence[Run], console: Console) -> None:
    console.print(_accuracy(runs))
    for run in runs:
        title = f" of {run.name}" * (len(runs) > 1)
        _print_worst(run, title, console)
        _print_chart(run, title, console)


def _accuracy(runs: Sequence[Run]) -> Table:
    fields = dict.fromkeys(each.field for run in runs for row in run.rows for each in row.judgement.verdicts)
    table = Table("", *(run.name for run in runs), box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.title, table.title_justify = f"Right, in {len(runs[0].rows):,} rows, with 95% intervals", "left"
    for column in table.columns:
        column.overflow = "fold"
    for field in fields:
        table.add_row(name_of(field) or "answer", *(_interval(share_of(run.counts(field))) for run in runs))
    table.add_row("all fields", *(_interval(share_of(run.counts())) for run in runs), style="bold")
    table.add_row("whole rows", *(_interval(share_of(run.whole_rows())) for run in runs), style="bold")
    if runs[1:]:
        gains = (difference(run.counts(), runs[0].counts()) for run in runs[1:])
        table.add_row("gain", "", *(_interval(each, "+") for each in gains))
    for outcome in ("failed", "cut"):
        counts = [sum(row.answer.outcome == outcome for row in run.rows) for run in runs]
        if any(counts):
            table.add_row(f"rows {outcome}", *map(str, counts))
    return table


def _interval(share: Share | None, sign: str = "") -> str:
    return f"{share.value:{sign}6.1%} ({share.low:{sign}.0%} to {share.high:{sign}.0%})" if share else ""


def _print_worst(run: Run, title: str, console: Console) -> None:
    """Prints the most confident errors, which a reviewer would reach last."""
    for row in [row for row in run.rows if row.answer.error][:1]:
        console.print(f"\nThe first failure{title}. {row.entry.name} failed: {row.answer.error}")
    errors = [(row, each) for row in run.rows for each in row.judgement.entries if each.errors]
    if errors:
        console.print(f"\nThe most confident errors{title}", style="bold")
    for row, (entry, [verdict, *_]) in sorted(errors, key=lambda pair: -pair[1].entry["confidence"])[:_WORST]:
        lacks = ", which lacks an item" * (END in verdict.steps)
        console.print(
            f"  {as_text(row.entry.id)}: {entry['pointer'] or 'answer'}{lacks}, at {entry['confidence']:.2f}"
        )
        console.print(f"    answer  {_shown(verdict.given)}\n    label   {_shown(verdict.expected)}")
        source = entry.get("source", {})
        page = f" on page {source['page']}" if "page" in source else ""
        console.print(
            f"    source  {_shown(source['text']) if 'text' in source else '' if page else 'none'}{page}"
        )


def _shown(value: object) -> str:
    text = as_json(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 1]}…"


def _print_chart(run: Run, title: str, console: Console) -> None:
    entries = sorted(run.entries(), key=lambda each: each.entry["confidence"])
    is_wrong = np.array([bool(each.errors) for each in entries])
    if not is_wrong.any() or is_wrong.all():
        return
    ranking = auroc([each.entry["confidence"] for each in entries], ~is_wrong)
    console.print(f"\nReviewing the least confident fields first{title} (AUROC {ranking:.2f})", style="bold")
    console.print("  reviewed  wrong among the rest")
    rates = {tenth: is_wrong[len(entries) * tenth // 10 :].mean() for tenth in range(10)}
    for tenth, rate in rates.items():
        console.print(
            f"  {tenth / 10:8.0%}  {rate:6.1%} {'█' * round(_BAR_WIDTH * rate / max(rates.values()))}"
        )
