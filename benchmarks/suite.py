"""Runs a function over the schemas of a test suite, in the compiler pool's killable children."""

import argparse
import asyncio
import gzip
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.asyncio import tqdm_asyncio

from grammar_cache.errors import ConstraintError
from grammar_cache.pool.settings import PoolSettings
from grammar_cache.pool.worker import Limits, Work
from grammar_cache.pool.worker_pool import WorkerPool
from grammar_cache.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Group:
    """A schema, and instances of it as text, each with whether it is valid."""

    id: str
    schema: Any
    instances: list[tuple[str, bool]]


def add_suite_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", type=Path, help="gzipped JSON Lines of {id, schema, tests: [{valid, data}]}")
    parser.add_argument("--sample", action="store_true", help="take only the rows marked `sample`")
    parser.add_argument("--every", type=int, default=1, help="take only every EVERY-th row")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")


def read_suite(options: argparse.Namespace) -> list[Group]:
    with gzip.open(options.suite, "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if not options.sample or row["sample"]]
    return [
        Group(
            row["id"],
            row["schema"],
            [(json.dumps(test["data"], ensure_ascii=False), test["valid"]) for test in row["tests"]],
        )
        for row in rows[:: options.every]
    ]


def run_each(
    work: Work, jobs: list[tuple[Any, ...]], vocabulary: Vocabulary, name: str, workers: int = 2
) -> list[Any]:
    """Each job's result, or the `ConstraintError` of its refusal, crash or timeout."""

    async def run_all() -> list[Any]:
        settings = PoolSettings()
        pool = WorkerPool(
            {name: vocabulary}, workers, len(jobs), Limits(settings.memory_bytes, settings.timeout_s)
        )

        async def run_one(job: tuple[Any, ...]) -> Any:
            try:
                return await pool.run((work, name, job))
            except ConstraintError as error:
                return error

        await pool.start()
        try:
            return list(await tqdm_asyncio.gather(*map(run_one, jobs), desc=name, mininterval=1))
        finally:
            pool.close()

    return asyncio.run(run_all())


def was_killed(result: Any) -> bool:
    return isinstance(result, ConstraintError) and result.code in ("compile_timeout", "compile_crashed")


def milliseconds(name: str, seconds: list[float]) -> dict[str, float | None]:
    return {f"{name} p{q} ms": 1000 * float(np.percentile(seconds, q)) if seconds else None for q in (50, 99)}
