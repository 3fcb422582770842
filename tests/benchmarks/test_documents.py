import json
import re

import pytest
from pydantic import BaseModel

from benchmarks.documents.cases import read_documents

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
