"""The wire format of /v1/decisions: questions about one input, and a probability for every option."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from deployments.dialect.message import Message
from deployments.dialect.questions import Option, Query
from deployments.wire.body import Json, as_json_object
from deployments.wire.documents import DocumentFields
from deployments.wire.parts import TextParts, joined
from deployments.wire.response_items import usage
from deployments.wire.responses import Items, turns_of
from deployments.wire.sharing import SharingFields
from deployments.wire.stray_fields import refuse_stray_fields
from deployments.wire.validation import ModelField, WireObject, validate
from grammar_cache.request_errors import bad_request
from replicas.confidence.label_probabilities import shares_of
from replicas.events import Event, Finish

MAX_QUESTIONS = 400
MAX_OPTIONS = 255


def _json_as_text(parts: Any) -> Any:
    def as_text(part: Any) -> Any:
        is_json = isinstance(part, dict) and part.get("type") == "input_json" and "data" in part
        return {"text": json.dumps(part["data"], ensure_ascii=False)} if is_json else part

    return list(map(as_text, parts)) if isinstance(parts, list) else parts


def _as_response_items(items: Any) -> Any:
    def as_item(item: Any) -> Any:
        has_content = isinstance(item, dict) and "content" in item
        return {**item, "content": _json_as_text(item["content"])} if has_content else item

    return list(map(as_item, items)) if isinstance(items, list) else items


class _Question(WireObject):
    instructions: Annotated[TextParts, BeforeValidator(_json_as_text)]
    name: str | None = None

    def _query(self, options: list[Option]) -> Query:
        if len({json.dumps(option.value) for option in options}) < len(options):
            raise bad_request("Two options of one question are the same.", "questions")
        return Query(joined(self.instructions), options)


class Predicate(_Question):
    type: Literal["predicate"]

    def query(self) -> Query:
        return self._query([Option("yes"), Option("no")])

    def answer(self, shares: list[float]) -> Json:
        return {"probability": shares[0]}


class ChoiceOption(WireObject):
    value: str | bool
    description: str = ""


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    choices: list[ChoiceOption] = Field(min_length=2, max_length=MAX_OPTIONS)

    def query(self) -> Query:
        return self._query([Option(each.value, each.description) for each in self.choices])

    def answer(self, shares: list[float]) -> Json:
        listed = [
            {"value": each.value, "probability": p} for each, p in zip(self.choices, shares, strict=True)
        ]
        chosen = self.choices[shares.index(max(shares))]
        return {"choice": chosen.value, "confidence": max(shares), "probabilities": listed}


class Level(WireObject):
    label: str
    description: str = ""


class ScoreQuestion(_Question):
    type: Literal["score"]
    levels: list[Level] = Field(min_length=2, max_length=MAX_OPTIONS)

    def query(self) -> Query:
        return self._query([Option(each.label, each.description) for each in self.levels])

    def answer(self, shares: list[float]) -> Json:
        listed = [
            {"value": value, "label": level.label, "probability": share}
            for value, (level, share) in enumerate(zip(self.levels, shares, strict=True))
        ]
        score = sum(value * share for value, share in enumerate(shares))
        return {"score": score, "confidence": max(shares), "probabilities": listed}


class DecisionRequest(ModelField, SharingFields, DocumentFields):
    input: Annotated[Items, BeforeValidator(_as_response_items)]
    questions: list[Annotated[Predicate | ChoiceQuestion | ScoreQuestion, Field(discriminator="type")]] = (
        Field(min_length=1, max_length=MAX_QUESTIONS)
    )
    stream: Literal[False] = False

    @classmethod
    def parse(cls, body: object) -> Self:
        refuse_stray_fields(fields := as_json_object(body), cls.model_fields)
        return validate(cls, fields)

    def given_turns(self) -> list[Message]:
        return turns_of(self.input, [])

    def reply(self, events: Iterable[Event], input_tokens: int) -> Json:
        finishes = sorted((each for each in events if isinstance(each, Finish)), key=lambda each: each.choice)
        answers = [
            {"type": question.type, "name": question.name, **question.answer(shares_of(finish.scores))}
            for question, finish in zip(self.questions, finishes, strict=True)
        ]
        return {
            "object": "decision",
            "model": self.model,
            "answers": answers,
            "usage": usage(input_tokens, finishes[0]),
        }
