"""A workload is a JSON Lines file of requests: `{id, messages, schema, expected?}`."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    id: str
    messages: list[dict[str, Any]]
    schema: Any
    """None asks for free text."""
    expected: Any = None
    is_streamed: bool = False


def read_workload(path: Path, limit: int | None = None) -> list[Case]:
    with path.open(encoding="utf-8") as lines:
        return [Case(**json.loads(line)) for line in lines if line.strip()][:limit]


def add_workload_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads", type=Path, nargs="+", help="JSON Lines files; each gets a row of figures"
    )
    parser.add_argument("--concurrency", type=int, default=1, help="requests in flight (default: 1)")
    parser.add_argument("--limit", type=int, help="take only the first LIMIT requests of each file")
    parser.add_argument("--max-tokens", type=int, default=256, help="for each answer (default: 256)")
