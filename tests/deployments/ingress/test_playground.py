"""The page in a real browser, against a scripted server."""

import json
import re
import subprocess
import threading
from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import expect

from grammar_cache.request_errors import GramserveError
from tests.deployments.ingress.stand_in import answer, chunk, data_url, extraction, png, standing_in

STATEMENT = Path(__file__).parents[3] / "examples" / "statement.pdf"
PNG = png("red")
DOWN = GramserveError(503, "The model is down.", "replica_unavailable")
PHONE = {"viewport": {"width": 340, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def stand_in():
    with standing_in() as running:
        yield running


@pytest.fixture
def server(stand_in):
    stand_in.reset()
    return stand_in


@pytest.fixture(scope="module")
def tabs(browser):
    """One for each use, since a new tab takes longer than most tests."""
    permissions = ["clipboard-read", "clipboard-write"]
    return cache(lambda use: browser.new_page(permissions=permissions, **(PHONE if use == "phone" else {})))


@pytest.fixture
def blank(tabs, server, request):
    """A tab with nothing kept, which must raise nothing and ask nothing of another server."""
    tab, faults = tabs(getattr(request, "param", "desktop")), []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda sent: sent.url.startswith(server.url) or faults.append(sent.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    tab.goto(f"{server.url}/playground/icon.svg")  # the page keeps its form as it is left
    tab.evaluate("() => sessionStorage.clear()")
    assert faults == []


@pytest.fixture
def page(blank, server):
    blank.goto(server.url)
    expect(blank.locator("#model")).to_have_value("words")
    return blank


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def run(page, outcome="It is valid"):
    press(page, "Run")
    expect(page.get_by_role("status")).to_contain_text(outcome)


def shape(page, kind, text):
    page.get_by_role("radio", name=kind).check()
    page.fill("#constraint", text)


def add_picture(page, content=PNG):
    page.set_input_files("#picture-file", {"name": "mine.png", "mimeType": "image/png", "buffer": content})


def copied(page, language):
    page.get_by_role("tab", name="Code").click()
    press(page, f"Copy as {language}")
    expect(page.locator(f"#{language.lower()}-note")).to_have_text("Copied.")
    return page.evaluate("() => navigator.clipboard.readText()")


def field(pointer, text="", word="", **more):
    source = {"message": 0, "start": text.index(word), "end": text.index(word) + len(word), "text": word}
    entry = {"pointer": pointer, "confidence": 0.9, "origin": "model"}
    return entry | ({"source": source} if word else {}) | more


def test_the_form_outlives_a_reload_and_back(page, server):
    page.select_option("#model", "eyes")
    page.fill("#document", "Mine")
    page.fill("#constraint", '{"const": 1}')
    page.fill("#seed", "7")
    shape(page, "Regex", "yes|no")
    add_picture(page)
    expect(page.get_by_role("img", name="mine.png")).to_be_visible()
    page.reload()
    page.goto(f"{server.url}/playground/icon.svg")
    page.go_back()
    expect(page.locator("#verdict")).to_contain_text("It can be served")
    run(page)
    [body] = server.bodies
    assert (body["model"], body["seed"], body["structured_outputs"]) == ("eyes", 7, {"regex": "yes|no"})
    image, text = body["messages"][0]["content"]
    assert image["image_url"]["url"] == data_url(PNG) and text["text"].startswith("Mine\n")
    page.get_by_role("radio", name="JSON Schema").check()
    expect(page.locator("#constraint")).to_have_value('{"const": 1}')


def test_examples_are_undone_even_after_a_reload(page):
    page.fill("#document", "Mine")
    page.fill("#constraint", '{"const": 1}')
    page.set_input_files("#picture-file", STATEMENT)
    expect(page.get_by_role("img", name="Page 1")).to_be_visible()
    press(page, "Support ticket")
    press(page, "SQL")
    page.fill("#instruction", "Edited")
    page.reload()
    press(page, "Undo")
    expect(page.get_by_role("img", name="Page 1")).to_be_visible()
    expect(page.locator("#document")).to_have_value("Mine")
    expect(page.locator("#constraint")).to_have_value('{"const": 1}')
    press(page, "Redo")
    expect(page.locator("#instruction")).to_have_value("Edited")


def test_a_large_photo_is_copied_whole_shown_short_and_not_lost_unasked(page):
    photo, questions = PNG + bytes(3_100_000), []
    page.select_option("#model", "eyes")
    page.fill("#document", "Mine")
    add_picture(page, photo)
    expect(page.get_by_role("img", name="mine.png")).to_be_visible()
    assert data_url(photo) in copied(page, "Python")
    assert len(page.inner_text("#code")) < 5000
    page.once("dialog", lambda dialog: (questions.append(dialog.type), dialog.accept()))
    page.reload()
    expect(page.locator("#notice")).to_contain_text("add again: mine.png")
    expect(page.locator("#document")).to_have_value("Mine")
    assert questions == ["beforeunload"]


def test_a_sample_is_not_sent_with_the_users_own(page, server):
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "mine.png", {type: "image/png"}));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
    }"""
    for example, instruction in ("Receipt", "Read this receipt."), ("Review", "Is this review"):
        press(page, example)
        expect(page.locator("#instruction")).to_have_value(re.compile(instruction))
        page.evaluate(drop, list(PNG))
        expect(page.get_by_role("img", name="mine.png")).to_have_js_property("naturalWidth", 40)
        run(page)
        image, text = server.bodies[-1]["messages"][0]["content"]
        assert image["image_url"]["url"] == data_url(PNG) and text["text"].startswith(instruction)
    press(page, "Receipt")
    expect(page.get_by_role("img", name="receipt.png")).to_have_js_property("naturalWidth", 400)
    page.fill("#document", "Mine")
    expect(page.locator(".picture")).to_have_count(0)


def test_the_picture_example_is_a_scan_where_no_model_sees(blank, server):
    server.models, server.script = {"words": 0}, extraction({}, [])
    blank.goto(server.url)
    press(blank, "Receipt")
    expect(blank.locator("#notice")).to_contain_text("OCR")
    run(blank)
    assert server.bodies[0]["documents"][0]["file"]["filename"] == "receipt.png"


def test_whitespace_that_cannot_be_seen_is_dropped_or_pointed_out(page, server):
    for kind, text, sent in [
        ("Choice", "yes \n\nno\nyes\n", {"choice": ["yes", "no"]}),
        ("Regex", "\nyes|no\n", {"regex": "yes|no"}),
        ("Regex", "yes|no ", {"regex": "yes|no "}),
    ]:
        shape(page, kind, text)
        run(page)
        assert server.bodies[-1]["structured_outputs"] == sent
    expect(page.locator("#verdict")).to_contain_text("This space is a part of the pattern")


def test_an_error_has_no_old_answer_beside_it(page, server):
    server.script = answer('"old"', [field("")])
    run(page)
    expect(page.locator("#prompt-text")).to_have_text("The prompt.")
    page.fill("#constraint", '{"a" 🐦}')
    run(page, "not JSON")
    expect(page.locator("#answer-text, #prompt-text, #fields")).to_have_text(["", "", ""])
    expect(page.locator(".code mark")).to_have_text("🐦")


def test_an_outage_during_a_stream_is_told_and_the_next_run_works(page, server):
    for error, words in (DOWN, "The model is down."), (ConnectionError(), "The connection broke."):
        server.script = [chunk({"content": "half"}), cue := threading.Event(), error]
        run(page, "Writing")
        cue.set()
        expect(page.get_by_role("status")).to_have_text(f"{words} This answer is unfinished.")
        expect(page.locator("#answer-text")).to_have_text("half")
    server.script = answer("whole")
    run(page)


@pytest.mark.parametrize("blank", ["with a false clock"], indirect=True)
def test_the_models_are_listed_again(blank, server):
    server.outage = DOWN
    blank.clock.install()
    blank.goto(server.url)
    expect(blank.locator("#model-trouble")).to_contain_text("The model is down")
    server.outage = None
    blank.clock.fast_forward(5000)
    expect(blank.locator("#model option")).to_have_text(["words", "eyes"])
    expect(blank.locator("#model-trouble")).to_be_hidden()
    server.models = {"newer": 0}
    run(blank, "no such model")
    expect(blank.locator("#model")).to_have_value("newer")


def test_only_stop_stops_a_run(page, server):
    server.script = [chunk({"content": "half"}), threading.Event()]
    page.get_by_role("button", name="Run").dblclick()
    expect(page.get_by_role("status")).to_have_text("Writing…")
    page.press("#instruction", "Enter")
    page.get_by_role("button", name="Stop").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Stopped")
    assert len(server.bodies) == 1


def test_the_key_is_asked_for_and_stays_out_of_the_code_and_the_kept_form(blank, server):
    server.key = "clé-1"
    blank.goto(server.url)
    for key, hint in ("wrong", "until this tab closes"), (server.key, "refused"):
        expect(blank.get_by_role("dialog")).to_contain_text(hint)
        blank.get_by_role("textbox", name="API key").fill(key)
        blank.keyboard.press("Enter")
    expect(blank.locator("#model")).to_have_value("words")
    blank.reload()
    run(blank)
    assert server.key not in copied(blank, "curl") + copied(blank, "Python")
    kept = blank.evaluate("() => ({...localStorage, ...sessionStorage})")
    assert [name for name, value in kept.items() if server.key in value] == ["gramserve-key"]


def test_a_thought_is_open_until_the_answer_starts(page, server):
    cue = threading.Event()
    server.script = [chunk({"reasoning": "Hmm"}), cue, *answer("1", reasoning_status="truncated")]
    page.get_by_label("Thinking").select_option("low")
    run(page, "Thinking")
    expect(page.get_by_text("Hmm")).to_be_visible()
    cue.set()
    expect(page.get_by_role("status")).to_contain_text("Its thought was cut short")
    expect(page.get_by_text("Hmm")).to_be_hidden()
    assert server.bodies[0]["reasoning_effort"] == "low"


def test_the_copied_code_sends_the_same_request(page, server, monkeypatch):
    monkeypatch.setenv("GRAMSERVE_API_KEY", "unused")
    awkward = 'it\'s "true" $HOME \\/ 🐦'
    page.fill("#constraint", json.dumps({"const": [awkward, True, 2**70]}))
    run(page)
    run(page)
    subprocess.run(copied(page, "curl"), shell=True, check=True, capture_output=True)
    exec(copied(page, "Python"), {})
    first, second, *copies = server.bodies
    assert first["seed"] != second["seed"]
    pages_own = {"stream": True, "token_trace": True}
    assert [each | pages_own for each in copies] == [second, second]
    assert second["on_max_tokens"] == "close"
    assert second["response_format"]["json_schema"]["schema"] == {"const": [awkward, True, 2**70]}


def test_a_page_that_may_not_copy_selects_the_code_and_ctrl_c_takes_it_whole(page):
    page.select_option("#model", "eyes")
    add_picture(page)
    expect(page.get_by_role("img", name="mine.png")).to_be_visible()
    page.evaluate("() => void (navigator.clipboard.writeText = () => Promise.reject())")
    page.get_by_role("tab", name="Code").click()
    press(page, "Copy as curl")
    expect(page.locator("#curl-note")).to_contain_text("Ctrl+C")
    page.keyboard.press("Control+C")
    assert data_url(PNG) in page.evaluate("() => navigator.clipboard.readText()")


def test_the_copied_extraction_has_every_document(page, server, monkeypatch):
    monkeypatch.chdir(STATEMENT.parent)
    page.select_option("#model", "eyes")
    page.fill("#constraint", '{"type": "object"}')
    add_picture(page)
    page.set_input_files("#picture-file", STATEMENT)
    expect(page.locator("#page img, .picture img")).to_have_count(2)
    exec(copied(page, "Python"), {})
    pdf, image = (each["file"] for each in server.bodies[0]["documents"])
    assert pdf["filename"] == "statement.pdf" and data_url(PNG).endswith(image["file_data"])


@pytest.mark.parametrize("blank", ["desktop", "phone"], indirect=True)
def test_a_fields_source_is_beside_its_row(page, server):
    family, markup = "👩‍👩‍👧", "<img src=x onerror=alert(1)>"
    text, long = f"{family * 9} {markup} {family * 9}", "a_rather_long_key_" * 4
    value = {long: [{"amount": markup}] * 40}
    fields = [field(f"/{long}/{index}/amount", text, markup) for index in range(40)]
    server.script = answer(json.dumps(value), [*fields, field(f"/{long}/-", absent=True)])
    page.fill("#document", text)
    run(page)
    rows, has_mouse = page.locator(".field"), page.viewport_size != PHONE["viewport"]
    for row in rows.nth(19), rows.nth(20):
        row.hover() if has_mouse else row.tap()
        expect(row.locator("+ #field-detail")).to_be_in_viewport(ratio=0.99)
        expect(row.locator(".name b")).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".excerpt")).to_have_text(f"Source: …{family * 5} {markup} {family * 5}…")
    expect(page.locator(".editor mark")).to_have_text(markup)
    rows.nth(-2).focus()
    page.keyboard.press("Tab")
    expect(rows.last).to_contain_text("no more items")
    expect(page.locator("#field-detail")).to_contain_text("The list ends here")
    assert page.locator("main img").count() == 0
    for name in "Answer", "Tokens", "Prompt", "Code":
        page.get_by_role("tab", name=name).click()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_a_box_is_lit_beside_the_row_and_only_on_its_own_file(page, server):
    source = {"document": 0, "page": 2, "text": "PY-1", "boxes": [[0.8, 0.9, 0.9, 0.92]]}
    server.script = extraction({"reference": "PY-1"}, [field("/reference", source=source)])
    page.set_input_files("#picture-file", STATEMENT)
    expect(page.get_by_text("statement.pdf, page 1 of 2")).to_be_visible()
    run(page)
    page.locator(".field").hover()
    expect(page.locator(".cutting mark")).to_be_in_viewport()
    expect(page.get_by_text("statement.pdf, page 2 of 2")).to_be_visible()
    expect(page.locator("#page mark")).to_have_count(1)
    add_picture(page)
    expect(page.get_by_text("mine.png, page 1 of 2")).to_be_visible()
    page.locator(".field").hover()
    expect(page.locator(".cutting mark")).to_be_in_viewport()
    expect(page.locator("#page mark")).to_have_count(0)
