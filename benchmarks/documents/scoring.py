"""Says which of a document's fields an answer has right."""

import json
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, get_args

from benchmarks.documents.cases import Document
from benchmarks.judge import leaves


def first_object(text: str) -> dict[str, Any] | None:
    """The JSON object that starts at the first brace, as a caller would take it from free text."""
    with suppress(ValueError):
        value: dict[str, Any] = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        return value
    return None


def fields_right(document: Document, answer: dict[str, Any] | None) -> dict[str, bool]:
    """For each expected leaf, by its path. The answer to a tool request is `{name, arguments}`."""
    if document.call and answer:
        answer = answer.get("arguments") if answer.get("name") == document.call else None
        if isinstance(answer, str):  # as some models write arguments when they are left to themselves
            answer = first_object(answer)
    answered = set(leaves(_with_defaults(document.model, answer))) if isinstance(answer, dict) else set()
    expected = leaves(_with_defaults(document.model, document.expected))
    return {"/".join(map(str, leaf[0])): leaf in answered for leaf in expected}


def _with_defaults(model: Any, value: Any) -> Any:
    """As pydantic would read it: what is left out has its default, and a `Decimal` may be a string."""
    kinds = (model, *get_args(model))
    if isinstance(value, list):
        return [_with_defaults(kinds[-1], item) for item in value]
    if Decimal in kinds and isinstance(value, str):
        with suppress(InvalidOperation):
            return float(Decimal(value))
    if not (isinstance(value, dict) and hasattr(model, "model_fields")):
        return value
    return {
        name: _with_defaults(field.annotation, value[name])
        if name in value
        else field.get_default(call_default_factory=True)
        for name, field in model.model_fields.items()
    }
