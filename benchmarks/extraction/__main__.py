"""Extracts from generated ledgers or real contracts on a running server, in windows or from one prompt."""

import argparse
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from benchmarks.extraction import contracts, ledgers
from benchmarks.extraction.bystander import Bystander
from benchmarks.report import Row, print_rows
from gramserve.transport.documents import part_of

_CONTRACTS_AT_ONCE = 8


def extracted(
    options: argparse.Namespace, document: str | bytes, schema: Any, budget: int
) -> tuple[Any, list[Any]]:
    """The value and its fields. A request that is refused finds nothing."""
    part = part_of(document)
    if options.whole:
        content = [part, {"type": "text", "text": "Extract the data from this document."}]
        route, body = (
            "chat/completions",
            {"messages": [{"role": "user", "content": content}], "guided_json": schema},
        )
        body |= {"temperature": 0, "fields": True, "max_tokens": budget, "on_max_tokens": "close"}
    else:
        route, body = "extract", {"documents": [part], "schema": schema, "window": options.window}
    response = httpx.post(f"{options.url}/{route}", json=body, timeout=None)
    if response.is_client_error:
        print(response.json()["error"]["message"])
        return {}, []
    reply = response.raise_for_status().json()
    if options.whole:
        return json.loads(reply["choices"][0]["message"]["content"]), reply["choices"][0]["fields"]
    return reply["value"], reply["fields"]


def measure_ledger(options: argparse.Namespace, pages: int) -> Row:
    """A row is found if all its values are right, and its reference has a source on the right page."""
    pdf, rows = ledgers.ledger(pages, options.rows, options.seed)
    with Bystander(options.url) as bystander:
        started = time.perf_counter()
        value, fields = extracted(options, pdf, ledgers.SCHEMA, 100 * len(rows))
        seconds = time.perf_counter() - started
    page_at = {each["pointer"]: each.get("source", {}).get("page") for each in fields}
    payments = value.get("payments", [])
    answered = Counter((page_at[f"/payments/{i}/reference"], *row.values()) for i, row in enumerate(payments))
    found = (answered & Counter((row.page, *row.value.values()) for row in rows)).total()
    return {
        "pages": pages,
        "rows": len(rows),
        "found": found / len(rows),
        "extra or wrong": (len(payments) - found) / len(rows),
        "seconds": seconds,
        **bystander.figures(),
    }


def measure_contracts(options: argparse.Namespace) -> list[Row]:
    cases = contracts.read_contracts(options.contracts)[options.skip :][: options.limit]
    with ThreadPoolExecutor(_CONTRACTS_AT_ONCE) as threads:
        answers = list(
            threads.map(lambda case: extracted(options, case["text"], contracts.SCHEMA, 512)[0], cases)
        )
    counts = Counter[tuple[str, str]]()
    for case, answer in zip(cases, answers, strict=True):
        expected, given = contracts.labels_of(case["expected"]), contracts.labels_of(answer)
        for name, labels in (("expected", expected), ("given", given), ("right", expected & given)):
            counts.update((each, name) for key, _ in labels for each in (key, "all"))
    return [
        {"field": key}
        | {name: counts[key, name] for name in ("expected", "given", "right")}
        | {"F1": 2 * counts[key, "right"] / max(counts[key, "expected"] + counts[key, "given"], 1)}
        for key in (*contracts.SCHEMA["properties"], "all")
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1", help="default: %(default)s")
    parser.add_argument("--whole", action="store_true", help="send each document in one chat request")
    parser.add_argument("--window", type=int, help="in characters")
    parser.add_argument("--pages", type=int, nargs="+", default=[5, 60, 200], help="default: %(default)s")
    parser.add_argument("--rows", type=int, default=12, help="on a ledger's page; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--contracts", type=Path, help="measure this file of contracts in place of ledgers")
    parser.add_argument("--skip", type=int, default=0, help="leave out the first SKIP contracts")
    parser.add_argument("--limit", type=int, help="take only LIMIT contracts")
    options = parser.parse_args(arguments)
    ledger_rows = (measure_ledger(options, pages) for pages in options.pages)
    print_rows(measure_contracts(options) if options.contracts else list(ledger_rows))


if __name__ == "__main__":
    main()
