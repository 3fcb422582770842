"""The typed client, from a second Ray job."""

import inspect
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pytest
import ray
from pydantic import BaseModel, Field

from examples.review_queue import review_queue
from examples.typed_columns import with_typed_columns
from gramserve import Client, ClosedEarlyError, GramserveError, Quote
from tests.e2e.server import API_KEY


class Echo(BaseModel):
    word: Literal["anchor", "lantern"]


class Essay(BaseModel):
    text: str


@pytest.fixture
def jobs(handle):
    return Client("smol")


async def test_parse_returns_an_instance_with_or_without_await(jobs):
    assert await jobs.parse_async("Say lantern.", Echo, seed=1) == jobs.parse("Say lantern.", Echo, seed=1)


def test_a_timeout_reaches_through_the_handle(jobs):
    for ask in (jobs.parse, lambda *given, **more: list(jobs.stream(*given, **more))):
        with pytest.raises(GramserveError, match="No whole answer"):
            ask("Describe every knot.", Essay, timeout=0.01)


def test_an_answer_closed_early_raises_unless_allowed(jobs):
    fields = {"max_tokens": 8, "temperature": 0}
    with pytest.raises(ClosedEarlyError) as caught:
        jobs.parse("Describe every knot.", Essay, **fields)
    allowed = jobs.parse("Describe every knot.", Essay, allow_closed_early=True, **fields)
    assert allowed == Essay.model_validate_json(caught.value.text)


def test_fields_come_beside_the_answer_when_asked(jobs):
    class Sighting(BaseModel):
        bird: Quote = Field(max_length=12)
        is_rare: bool

    text = "Today I saw a puffin on the cliff. Which bird was it?"
    answer = jobs.parse(text, Sighting, fields=True, temperature=0)
    source = answer.fields["/bird"]["source"]
    assert text[source["start"] : source["end"]] == answer.value.bird
    assert {each["value"] for each in answer.fields["/is_rare"]["alternatives"]} == {True, False}
    assert jobs.map([text], Sighting, temperature=0) == [answer.value]


def test_the_review_queue_in_the_docs_puts_doubt_first(jobs, pytestconfig):
    code = Path(inspect.getfile(review_queue)).read_text().split("\n\n", 1)[1]
    assert code in (pytestconfig.rootpath / "docs/reference/trust.md").read_text()
    failed, *fields = review_queue(jobs, ["Harbour Stores, 12.50, paid in cash.", "word " * 9000], share=0.75)
    assert "context" in failed["error"]
    assert len(fields) == 2 and fields[0]["confidence"] <= fields[1]["confidence"]


def test_map_keeps_the_order_and_each_error_to_its_row(jobs):
    rows = ["Say lantern. " * 20, [{"role": "nobody"}], "Say anchor.", "Say lantern."]
    first, error, *others = jobs.map(iter(rows), Echo, concurrency=3, temperature=0)
    assert (type(error), error.status) == (GramserveError, 400)
    assert [first, *others] == [jobs.parse(row, Echo, temperature=0) for row in rows if isinstance(row, str)]


def test_map_backs_off_when_the_server_is_full(handle):
    answers = Client("org/one-slot").map(["Say anchor."] * 30, Echo, concurrency=30, temperature=0)
    assert [type(answer) for answer in answers] == [Echo] * 30


def test_the_ray_data_example_adds_typed_columns(handle):
    reviews = ray.data.from_arrow(pa.table({"text": ["Lovely!", "word " * 9000]}))
    good, too_long = with_typed_columns(reviews, "smol").take_all()
    assert (good["sentiment"] in ("positive", "negative"), type(good["would_return"]), good["error"]) == (
        True,
        bool,
        None,
    )
    assert (too_long["sentiment"], "context" in too_long["error"]) == (None, True)


def test_a_stream_is_the_same_through_the_handle_and_the_url(server, jobs):
    fields = {"max_tokens": 16, "temperature": 0, "allow_closed_early": True}
    whole = jobs.parse("Describe every knot.", Essay, **fields)
    for client in (jobs, Client(url=server.url, api_key=API_KEY)):
        *earlier, last = client.stream("Describe every knot.", Essay, **fields)
        assert last.value == whole
        assert all(whole.text.startswith(each.data.get("text", "")) and not each.value for each in earlier)
