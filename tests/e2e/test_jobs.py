"""The typed client, from a second Ray job."""

from typing import Literal

import pyarrow as pa
import pytest
import ray
from pydantic import BaseModel

from deployments.client import Client, ClosedEarlyError
from deployments.errors import GramserveError
from examples.typed_columns import with_typed_columns


class Echo(BaseModel):
    word: Literal["anchor", "lantern"]


class Essay(BaseModel):
    text: str


@pytest.fixture
def jobs(handle):
    return Client("smol")


async def test_parse_returns_an_instance_with_or_without_await(jobs):
    assert await jobs.parse_async("Say lantern.", Echo, seed=1) == jobs.parse("Say lantern.", Echo, seed=1)


def test_an_answer_closed_early_raises_unless_allowed(jobs):
    fields = {"max_tokens": 8, "temperature": 0}
    with pytest.raises(ClosedEarlyError) as caught:
        jobs.parse("Describe every knot.", Essay, **fields)
    allowed = jobs.parse("Describe every knot.", Essay, allow_closed_early=True, **fields)
    assert allowed == Essay.model_validate_json(caught.value.text)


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
