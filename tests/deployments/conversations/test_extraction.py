"""A document's whole way through windows, with a script for each window in place of the model."""

import asyncio
import json
import re

import jsonschema
import pytest

from deployments.documents.pages import Document, Page
from deployments.extraction.job import Extraction
from deployments.ingress.failures import as_gramserve_errors
from deployments.wire.extraction import ExtractionRequest
from grammar_cache.request_errors import GramserveError

TEXT = {"type": "string"}
ITEM = {
    "type": "object",
    "properties": {"part": TEXT, "count": {"type": "integer"}},
    "required": ["part", "count"],
}
ORDER = {
    "type": "object",
    "properties": {"buyer": TEXT, "items": {"type": "array", "items": {"$ref": "#/$defs/item"}}},
    "required": ["buyer", "items"],
    "$defs": {"item": ITEM},
}
FILLER = "Nothing of note is said in this line, nor in the next."


class Reader:
    """Writes what `read` makes of each window's text."""

    def __init__(self, stage, read):
        self.stage, self.read, self.shown = stage, read, []

    async def max_in_flight(self):
        return 2

    async def answer(self, request, group_id):
        self.shown.append(text := request.turns()[-1].text)
        with as_gramserve_errors():
            plan = self.stage.planner.chat(request, request.constraint("refuse"))
        answer = self.read(text)
        batches = self.stage.generate(plan, answer if isinstance(answer, str) else json.dumps(answer))
        return plan.reply("id").whole(event for batch in batches for event in batch)


def read_order(text):
    rows = re.findall(r"([\w-]+)(?: \| crate \| |\nCount: )(\d+)", text)
    buyer = re.search(r"Buyer: (.*)", text)
    return {"buyer": buyer and buyer[1], "items": [{"part": part, "count": int(n)} for part, n in rows]}


def job_of(pages, schema, model, **fields):
    request = ExtractionRequest.parse({"documents": "unread", "schema": schema, "window": 200} | fields)
    return Extraction(request, schema, [Document(tuple(map(Page, pages)))], model)


@pytest.fixture
def extract(stage):
    async def extract(pages, schema=ORDER, read=read_order, **fields):
        extract.model = Reader(stage("bare"), read)
        job = job_of(pages, schema, extract.model, **fields)
        assert [done async for done in job.read()][-1] == len(job.windows)
        reply = job.reply()
        jsonschema.validate(reply["value"], schema)
        return reply["value"], {each["pointer"]: each for each in reply["fields"]}, reply

    return extract


async def test_a_table_is_joined_over_pages_and_keeps_its_header(extract):
    rows = [f"bolt-{chr(97 + n)} | crate | {100 + n * n}" for n in range(20)]
    pages = ["\n".join(["Buyer: Ola", "Part | Unit | Count", *rows[:9], "Page 1"]), "", "\n".join(rows[9:])]
    value, fields, reply = await extract(pages)
    assert value == {"buyer": "Ola", "items": read_order("\n".join(rows))["items"]}
    assert all("Part | Unit | Count" in text for text in extract.model.shown[:3])
    sources = [fields[f"/items/{index}/count"]["source"] for index in range(20)]
    assert [each["page"] for each in sources] == [1] * 9 + [3] * 11
    assert all(pages[each["page"] - 1][each["start"] : each["end"]] == each["text"] for each in sources)
    assert (reply["status"], reply["usage"]["completion_tokens"] > 0) == ("satisfied", True)


async def test_a_record_in_an_overlap_comes_once_and_equal_ones_all_stay(extract):
    parts = ["nut", "nut", "washer", "nut", "rivet", "rivet", "pin", "nut"] * 3
    text = "Buyer: Ola\n" + "\n".join(f"{part}\nCount: 7" for part in parts)
    value, *_ = await extract([text])
    assert sum(len(read_order(each)["items"]) for each in extract.model.shown) > len(parts)
    assert [each["part"] for each in value["items"]] == parts


async def test_a_skipped_row_is_read_again_and_an_invented_one_is_left_out(extract):
    def read(text):
        items = read_order(text)["items"] or [{"part": "widget", "count": 9}]
        return read_order(text) | {"items": items[::2]}

    rows = [f"bolt-{each} | crate | {ord(each)}" for each in "abcde"]
    value, fields, _ = await extract(
        ["\n".join(["Buyer: Ola", *rows]), *[FILLER] * 12], read=read, window=500
    )
    assert value["items"] == read_order("\n".join(rows))["items"]
    assert fields["/items/-"]["left_out"][0] == {"part": "widget", "count": 9}


async def test_the_rows_of_another_table_become_no_items(extract):
    def read(text):
        made_up = [{"part": f"cog {each}", "count": 9} for each in "abcde"]
        return read_order(text) | {"items": read_order(text)["items"] or made_up}

    text = "Buyer: Ola\nOrder | Day | Town\nPO-12 | 3 May | Oban\n\nPart | Unit | Count\nnut | crate | 7"
    value, fields, _ = await extract([text], read=read, window=1000)
    assert value["items"] == [{"part": "nut", "count": 7}]
    assert {"part": "cog a", "count": 9} in fields["/items/-"]["left_out"]


async def test_a_model_that_runs_on_past_the_table_adds_no_row(extract):
    schema = {
        "type": "array",
        "items": {"properties": {"part": TEXT, "unit": TEXT, "count": {"type": "integer"}}},
    }
    real = [{"part": "nut", "unit": "box", "count": 1}, {"part": "pin", "unit": "bag", "count": 2}]
    echoes = [real[1], real[1] | {"count": 3}, real[0] | {"unit": "bag"}]
    made_up = [{"part": f"cog {each}", "unit": "tin", "count": 9} for each in "abcd"]
    value, *_ = await extract(
        ["nut | box | 1\npin | bag | 2"], schema, lambda _: {"items": real + echoes + made_up}
    )
    assert value == real


async def test_names_in_prose_may_stand_in_many_rows(extract):
    schema = {"type": "array", "items": {"properties": {"who": TEXT, "knows": TEXT}}}
    pairs = [{"who": who, "knows": other} for who, other in (("Ann", "Bo"), ("Ann", "Cy"), ("Bo", "Cy"))]
    assert (await extract(["Ann, Bo and Cy are friends."], schema, lambda _: {"items": pairs}))[0] == pairs


async def test_the_best_supported_value_wins_and_the_others_are_alternatives(extract):
    def read(text):
        return read_order(text) | ({} if "Buyer" in text else {"buyer": "Nobody" if "Z" in text else None})

    value, fields, _ = await extract(["Z", *[FILLER] * 6, "Buyer: Ola"], read=read)
    assert (value, fields["/buyer"]["source"]["page"]) == ({"buyer": "Ola", "items": []}, 8)
    assert [each["value"] for each in fields["/buyer"]["alternatives"]] == ["Ola", "Nobody"]


async def test_rival_values_are_shown_side_by_side(extract):
    def read(text):
        buyers = re.findall(r"(?:Buyer|Carrier): (.*)", text)
        return {"buyer": buyers[-1] if buyers else None, "items": []}

    pages = ["Carrier: Swift", *[FILLER] * 30, "Carrier: Swift", *[FILLER] * 30, "Buyer: Ola"]
    value, fields, _ = await extract(pages, read=read, window=600)
    assert (value["buyer"], fields["/buyer"]["source"]["page"]) == ("Ola", 63)
    assert extract.model.shown[-1].count(FILLER) == 6


@pytest.mark.parametrize("guess", ["2023-01-01", "Not specified in the text", "N/A"])
async def test_a_guess_fills_nothing(extract, guess):
    value, fields, _ = await extract([FILLER], {"properties": {"day": TEXT}}, lambda _: {"day": guess})
    assert (value, fields["/day"]["absent"], 0.5 < fields["/day"]["confidence"] <= 1) == ({}, True, True)


async def test_a_required_value_that_no_window_has_is_named(extract):
    with pytest.raises(GramserveError, match="requires /buyer"):
        await extract([FILLER] * 6)
    nullable = ORDER | {"properties": ORDER["properties"] | {"buyer": {"anyOf": [TEXT, {"type": "null"}]}}}
    assert (await extract([FILLER], nullable))[0] == {"buyer": None, "items": []}
    assert (await extract([FILLER], ORDER | {"required": []}))[0] == {}


@pytest.mark.parametrize(
    ("keywords", "kept"),
    [
        ({}, ["ash", "elm", "ash", "oak"]),
        ({"uniqueItems": True}, ["ash", "elm", "oak"]),
        ({"uniqueItems": True, "maxItems": 1}, ["ash"]),
        ({"minItems": 5}, None),
    ],
)
async def test_a_lists_own_keywords_hold_for_the_whole_document(extract, keywords, kept):
    pages = [line for tree in ("ash", "elm", "ash", "oak") for line in (f"Tree: {tree}", *[FILLER] * 4)]
    job = extract(
        pages,
        {"type": "array", "items": TEXT} | keywords,
        lambda text: {"items": re.findall(r"Tree: (\w+)", text)},
    )
    if kept:
        assert (await job)[0] == kept
    else:
        with pytest.raises(GramserveError, match="4 of the 5 items"):
            await job


async def test_a_window_that_is_cut_is_halved_and_no_cut_value_is_kept(extract):
    text = "\n".join(["Buyer: Ola", *(f"bolt-{each} | crate | 12" for each in "abcdef")])
    value, _, reply = await extract([text], max_tokens=150, window=800)
    assert (len(value["items"]), reply["status"]) == (6, "satisfied")

    def read(text):
        return read_order(text) | {
            "items": [{"part": "bolt-a", "count": 12}, {"part": "ha" * 200, "count": 1}]
        }

    value, _, reply = await extract(["Buyer: Ola bolt-a 12"], read=read)
    assert (value["items"], reply["status"]) == ([{"part": "bolt-a", "count": 12}], "closed_early")
    assert reply["incomplete_pages"] == [{"document": 0, "page": 1}]


async def test_a_quote_comes_from_the_window_and_not_from_the_instructions(extract):
    schema = {"type": "object", "properties": {"order": {"x-quote": True, "pattern": "^PO-[0-9]+$", **TEXT}}}
    examples = [{"text": "PO-1", "value": {"order": "PO-1"}}]
    value, *_ = await extract(
        [FILLER], schema, lambda _: {"order": "PO-1"}, instructions="Like PO-1", examples=examples
    )
    assert value == {}


async def test_leaving_cancels_the_windows_in_flight():
    class Stalling:
        waiting = 0

        async def max_in_flight(self):
            return 3

        async def answer(self, request, group_id):
            self.waiting += 1
            try:
                await asyncio.Event().wait()
            finally:
                self.waiting -= 1

    reading = asyncio.ensure_future(anext(job_of([FILLER] * 40, ORDER, model := Stalling()).read()))
    while model.waiting < 3:
        await asyncio.sleep(0)
    reading.cancel()
    await asyncio.wait([reading])
    assert model.waiting == 0
