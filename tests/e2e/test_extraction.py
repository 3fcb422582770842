"""/v1/extract on a real server. The example in docs/guides/documents.md runs too."""

import json
from pathlib import Path

import jsonschema
import pytest

from gramserve import Client, GramserveError
from gramserve.transport.documents import part_of
from tests.e2e.server import API_KEY

STATEMENT = Path(__file__).parents[2] / "examples" / "statement.pdf"
REFERENCE = {"type": "string", "x-quote": True, "pattern": "^PY-[0-9]{5}$"}
REFERENCES = {"type": "array", "items": REFERENCE, "uniqueItems": True}


def test_a_stream_has_its_progress_and_then_a_valid_value(http):
    body = {"documents": [part_of(STATEMENT)], "schema": REFERENCES, "window": 200, "stream": True}
    lines = http.post("/v1/extract", json=body).text.splitlines()
    first, *_, last, reply = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    assert (first["done"], last["done"] == last["total"] > 1, reply["type"]) == (
        0,
        True,
        "extraction.completed",
    )
    jsonschema.validate(reply["value"], REFERENCES)
    assert [each["source"]["text"] for each in reply["fields"] if "source" in each] == reply["value"]


def test_a_value_that_breaks_the_whole_schema_is_refused(server):
    client = Client(url=server.url, api_key=API_KEY)
    with pytest.raises(GramserveError, match="requires /reference"):
        client.extract(
            "No reference here", {"properties": {"reference": REFERENCE}, "required": ["reference"]}
        )
    with pytest.raises(GramserveError, match="together they break"):
        client.extract(
            "None here", {"properties": {"reference": REFERENCE}, "minProperties": 1, "type": "object"}
        )
