"""How many fields of real receipts a model gets right with rounded weights, beside `quantization: none`.

The file is gzipped JSON Lines of `{id, text, expected: {company, date, address, total}}`. Requests are
planned as the server plans them, and run on the bare engine at temperature 0.
"""

import argparse
import datetime
import gzip
import json
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from difflib import SequenceMatcher
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from pydantic import BaseModel
from tqdm import tqdm

from benchmarks.bare import bare_engine
from benchmarks.documents.__main__ import body_of, job_of
from benchmarks.documents.cases import Document
from benchmarks.report import Row, print_rows
from deployments.config import ModelConfig
from deployments.ingress.planning import Planner
from deployments.model.reading import read_model_spec
from deployments.wire.chat import ChatRequest
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from replicas.model.checkpoints.files import model_folder
from replicas.settings import EngineSettings, Quantization

_CONTEXT = 4096
_KV_CACHE_BYTES = 2 << 30
_DATE_FORMS = ("%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%Y %m %d", "%d%m%Y", "%Y%m%d", "%m %d %Y")
_ROUNDED: Quantization = "int8"
_ROUND = 16
"""The engines alternate after this many receipts."""


class Receipt(BaseModel):
    company: str
    date: datetime.date
    address: str
    total: float


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold()


def _is_same_day(answer: str, printed: str) -> bool:
    """A printed date is read with the day first, unless only another order gives a date."""
    bare = re.sub(r"\W+", " ", printed).strip()
    for form in _DATE_FORMS:
        with suppress(ValueError):
            return answer == datetime.datetime.strptime(bare, form).date().isoformat()
    raise ValueError(f"The label {printed!r} is no date.")


IS_RIGHT: dict[str, Callable[[Any, Any], bool]] = {
    "company": lambda answer, label: _letters(answer) == _letters(label),
    "date": _is_same_day,
    # Labels often differ from the text by a character or two.
    "address": lambda answer, label: SequenceMatcher(None, _letters(answer), _letters(label)).ratio() >= 0.9,
    "total": lambda answer, label: abs(answer - label) < 0.005,
}


def compared(rows: list[dict[str, Any]], names: list[str], rounded: str) -> Row:
    """Each row has a receipt's `expected` fields, and the answer under each quantization."""
    none, other = (
        [IS_RIGHT[name](row[quantization][name], row["expected"][name]) for row in rows for name in names]
        for quantization in ("none", rounded)
    )
    changes = [after - before for before, after in zip(none, other, strict=True)]
    # A receipt's fields go wrong together, so the margin counts receipts.
    by_receipt = [fmean(changes[at : at + len(names)]) for at in range(0, len(changes), len(names))]
    return {
        "field": "all" if names[1:] else names[0],
        "count": len(changes),
        "none %": 100 * fmean(none),
        f"{rounded} %": 100 * fmean(other),
        "95% margin of the gap": 100 * 1.96 * pstdev(by_receipt) / len(rows) ** 0.5,
        "only none": changes.count(-1),
        f"only {rounded}": changes.count(1),
        "differ": sum(row["none"][name] != row[rounded][name] for row in rows for name in names),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("receipts", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m", help="default: %(default)s")
    parser.add_argument("--max-tokens", type=int, default=256, help="default: %(default)s")
    options = parser.parse_args(arguments)

    rows = list(map(json.loads, gzip.decompress(options.receipts.read_bytes()).splitlines()))
    folder = model_folder(options.model, weights=True)
    planner = Planner(read_model_spec(ModelConfig(id=folder, max_model_len=_CONTEXT)))
    vocabulary = load_vocabulary(folder, CALL_MARKERS)
    fields = {"model": options.model, "temperature": 0, "max_tokens": options.max_tokens}
    fields["on_max_tokens"] = "close"  # so that every answer has every field
    quantizations: tuple[Quantization, ...] = ("none", _ROUNDED)
    with ExitStack() as stack:
        engines = {
            name: stack.enter_context(
                bare_engine(
                    EngineSettings(folder, _CONTEXT, quantization=name, kv_cache_bytes=_KV_CACHE_BYTES)
                )
            )
            for name in quantizations
        }
        for start in tqdm(range(0, len(rows), _ROUND), unit="round"):
            some = rows[start : start + _ROUND]
            documents = [
                Document(row["id"], row.pop("text"), row["expected"], Receipt, {}, None) for row in some
            ]
            requests = [ChatRequest.parse(body_of(document) | fields) for document in documents]
            plans = [planner.chat(request, request.constraint("refuse")) for request in requests]
            jobs = [job_of(plan, vocabulary, constrained=True) for plan in plans]
            for name, engine in engines.items():
                for row, plan, answer in zip(some, plans, engine.run(jobs), strict=True):
                    [choice] = plan.reply("").whole(answer.events)["choices"]
                    row[name] = json.loads(choice["message"]["content"])
    groups = [*([name] for name in IS_RIGHT), list(IS_RIGHT)]
    print_rows([compared(rows, names, _ROUNDED) for names in groups], digits=1)


if __name__ == "__main__":
    main()
