import json
import re

import pytest
from pydantic import BaseModel

from benchmarks.documents.cases import read_documents
from benchmarks.documents.scoring import fields_right, first_object

TUNE, REPORT = read_documents("tune"), read_documents("report")
DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d")
each_document = pytest.mark.parametrize("document", TUNE + REPORT, ids=lambda document: document.id)


def walk(value):
    """The value and everything inside it."""
    yield value
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from walk(each)


def enum_values(model):
    nodes = [node for node in walk(model.model_json_schema()) if isinstance(node, dict)]
    return {value for node in nodes for value in node.get("enum", [node.get("const")])}


def test_the_halves_are_disjoint_and_alike():
    assert len({each.id for each in TUNE + REPORT}) == len({each.text for each in TUNE + REPORT}) == 90
    for half in (TUNE, REPORT):
        assert sum(each.call is None for each in half) == 30
        assert sum(each.call is not None for each in half) == 15
    assert {each.model for each in TUNE} == {each.model for each in REPORT}


@each_document
def test_the_expected_answer_fits_its_model(document):
    answer = document.model.model_validate_json(json.dumps(document.expected), extra="forbid")
    if document.call:
        assert document.tools[document.call] is document.model
        assert len(document.tools) in (2, 3)
    else:
        assert not document.tools
        for part in walk(answer):
            if isinstance(part, BaseModel):
                assert part.model_fields_set == set(type(part).model_fields)


@each_document
def test_the_expected_strings_are_in_the_text(document):
    strings = {value for value in walk(document.expected) if isinstance(value, str)}
    for string in strings - enum_values(document.model):
        assert DATE_OR_TIME.fullmatch(string) or string in document.text


def wrong_fields(document, answer):
    return [path for path, right in fields_right(document, first_object(answer)).items() if not right]


def test_an_answer_is_scored_as_pydantic_would_read_it():
    bill = next(
        each for each in TUNE if each.model.__name__ == "UtilityBill" and not each.expected["autopay"]
    )
    answer = {key: value for key, value in bill.expected.items() if key != "autopay"}
    assert (
        wrong_fields(bill, f"Here:\n{json.dumps(answer | {'amount_due': str(answer['amount_due'])})} Done.")
        == []
    )
    assert wrong_fields(bill, json.dumps(answer | {"amount_due": "$1"})) == ["amount_due"]
    assert len(wrong_fields(bill, "{broken")) == 9


def test_a_call_of_another_tool_has_no_field_right():
    request = TUNE[-1]
    assert wrong_fields(request, json.dumps({"name": request.call, "arguments": request.expected})) == []
    assert not any(fields_right(request, {"name": "other", "arguments": request.expected}).values())
