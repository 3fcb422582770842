"""Reads the documents and tool requests, in two halves: one to tune on and one to report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel

from benchmarks.documents import models
from benchmarks.documents.tools import TOOLS

FILES = ("invoices.yaml", "mails.yaml", "cvs.yaml", "lab_reports.yaml", "calls.yaml")


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    expected: dict[str, Any]
    model: type[BaseModel]  # the answer's model, or the expected tool's
    tools: dict[str, type[BaseModel]]  # empty unless it is a tool request
    call: str | None  # the expected tool's name


def read_documents(half: Literal["tune", "report"]) -> list[Document]:
    """The entries at even ("tune") or odd ("report") positions of the concatenated files."""
    folder = Path(__file__).parent
    entries = [entry for name in FILES for entry in yaml.safe_load((folder / name).read_text("utf-8"))]
    first = {"tune": 0, "report": 1}[half]
    return [_document(entry) for entry in entries[first::2]]


def _document(entry: dict[str, Any]) -> Document:
    call = entry.get("call")
    return Document(
        id=entry["id"],
        text=entry["text"],
        expected=entry["expected"],
        model=TOOLS[call] if call else getattr(models, entry["model"]),
        tools={name: TOOLS[name] for name in entry.get("tools", [])},
        call=call,
    )
