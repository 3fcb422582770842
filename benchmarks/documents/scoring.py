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
    """Whether each expected leaf is right, by its path. A tool request's answer is `{name, arguments}`."""
    if document.call and answer:
        answer = answer.get("arguments") if answer.get("name") == document.call else None
        if isinstance(answer, str):  # some unconstrained models write the arguments as a string
            answer = first_object(answer)
    answered = set(leaves(_with_defaults(document.model, answer))) if isinstance(answer, dict) else set()
    expected = leaves(_with_defaults(document.model, document.expected))
    return {"/".join(map(str, leaf[0])): leaf in answered for leaf in expected}


def _with_defaults(model: Any, value: Any) -> Any:
    """The value as pydantic would read it: omitted fields get defaults, and a `Decimal` may be a string."""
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
