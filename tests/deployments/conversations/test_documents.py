"""A document as a part of each API's request."""

import base64
import json

import anthropic
import pytest

from benchmarks.extraction.ledgers import ledger
from deployments.dialect.message import IMAGE_MARK
from deployments.documents.pages import Document, Page
from deployments.wire.chat import ChatRequest
from deployments.wire.messages import MessagesRequest
from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.test_fields import TEXT, holding, said

PDF, ROWS = ledger(pages=2, rows_per_page=2, seed=0)
DATA = base64.b64encode(PDF).decode()
LAST = ROWS[-1].value["reference"]
ASK = {"type": "text", "text": "References look like PY-1."}
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": DATA}


def file(data):
    return {"type": "file", "file": {"filename": "a.pdf", "file_data": data}}


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": said([file(f"data:application/pdf;base64,{DATA}"), ASK])},
        {"input": said([{"type": "input_file", "file_data": DATA}, ASK])},
        {"api": MessagesRequest, "messages": said([{"type": "document", "source": SOURCE}, ASK])},
    ],
)
def test_a_pdfs_text_is_shown_and_a_source_has_its_page_and_box(stage, fields):
    speaker = stage("bare")
    reply, _ = speaker.run(json.dumps([LAST, "PY-1"]), guided_json={"items": TEXT}, fields=True, **fields)
    prompt = speaker.tokenizer.decode(speaker.request.prompt_ids)
    assert prompt.index("[Page 2]") < prompt.index(LAST) < prompt.index(ASK["text"])
    from_the_pdf, from_the_prompt, _end = reply.get("choices", [reply])[0]["fields"]
    source = from_the_pdf["source"]
    assert (source["document"], source["page"], source["text"]) == (0, 2, LAST)
    [[left, top, right, bottom]] = source["boxes"]
    assert (
        left == pytest.approx(150 / 595, abs=0.01) and left < right < 0.4 and top < (842 - 766) / 842 < bottom
    )
    assert "source" not in from_the_prompt


def test_a_quote_comes_only_from_the_document(stage):
    schema = holding({"x-quote": True, "pattern": "^PY-[0-9]+$", **TEXT})
    reply, _ = stage("bare").run('{"a": "PY-1"}', guided_json=schema, messages=said([file(DATA), ASK]))
    assert json.loads(reply["choices"][0]["message"]["content"])["a"] in {
        row.value["reference"] for row in ROWS
    }


@pytest.mark.parametrize(
    ("part", "problem"),
    [
        (file(base64.b64encode(PDF[:200]).decode()), r"Document 0 \('a.pdf'\) "),
        (file("!"), "is not valid base64"),
        ({"type": "file", "file": {"file_id": "file-1"}}, "No files are stored"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(stage, part, problem):
    with pytest.raises(GramserveError, match=problem):
        stage("bare").plan(messages=said([part]))


def test_pages_that_are_images_keep_their_place_among_other_images():
    images = [{"type": "image_url", "image_url": {"url": url}} for url in ("first", "last")]
    request = ChatRequest.parse({"messages": said([images[0], file(DATA), images[1]])})
    [(_, given)] = request.files()
    [turn] = request.with_documents({given: Document((Page("Words"), Page("", image=b"scan")))}).turns()
    assert turn.content.split(IMAGE_MARK) == ["", "a.pdf\n[Page 1]\nWords\n[Page 2]\n", "", ""]
    assert [each.url for each in turn.image_urls] == ["first", "data:image/jpeg;base64,c2Nhbg==", "last"]


@pytest.mark.parametrize("script", [json.dumps({"a": LAST, "b": "low water"}), f'It is "{LAST}". Low water.'])
def test_citations_have_anthropics_form(stage, script):
    note = {"type": "text", "media_type": "text/plain", "data": "At low water"}
    blocks = [{"type": "document", "source": each, "citations": {"enabled": True}} for each in (SOURCE, note)]
    whole, chunks = stage("bare").run(script, api=MessagesRequest, messages=said(blocks))
    by_page, by_character = anthropic.types.Message.model_validate(whole).content[0].citations
    assert (by_page.cited_text, by_page.start_page_number, by_page.end_page_number) == (LAST, 2, 3)
    assert (by_character.document_index, by_character.start_char_index, by_character.end_char_index) == (
        1,
        3,
        12,
    )
    streamed = [chunk["delta"]["citation"] for chunk in chunks if "citation" in chunk.get("delta", ())]
    assert streamed == whole["content"][0]["citations"]
