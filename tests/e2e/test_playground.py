"""The page, in a real browser."""

import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.server import API_KEY, wait_until
from tests.e2e.test_extraction import STATEMENT
from tests.replicas.images.models import picture, saved

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def tab(server):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page()
        tab.faults = []
        tab.on("pageerror", lambda error: tab.faults.append(error))
        tab.on("request", lambda sent: sent.url.startswith(server.url) or tab.faults.append(sent.url))
        tab.goto(server.url)
        for key, hint in (("wrong", "until this tab closes"), (API_KEY, "refused")):
            expect(tab.get_by_role("dialog")).to_contain_text(hint)
            tab.get_by_role("textbox", name="API key").fill(key)
            tab.keyboard.press("Enter")
        expect(tab.get_by_role("option")).to_have_text(["smol", "org/one-slot", "eyes", "tuned"])
        yield tab


@pytest.fixture
def page(tab):
    tab.reload()
    expect(tab.get_by_role("option")).to_have_count(4)
    yield tab
    assert tab.faults == []


def run(page):
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("status")).to_contain_text("It is valid")


def test_a_field_lights_its_source_and_text_stays_text(page):
    schema = {"properties": {"tag": {"const": MARKUP}, "bird": {"enum": ["puffin", "tern"]}}}
    page.get_by_label("Document").fill(f"🐦 {MARKUP} A puffin or a tern.")
    page.get_by_role("textbox", name="JSON Schema").fill(json.dumps(schema | {"required": ["tag", "bird"]}))
    run(page)
    answer = json.loads(page.inner_text("#answer-text"))
    page.get_by_role("button", name="/tag").hover()
    expect(page.locator(".editor mark")).to_have_text(MARKUP)
    page.get_by_role("button", name=re.compile(r"bird.*confidence \d+%")).focus()
    expect(page.locator(".editor mark")).to_have_text(answer["bird"])
    expect(page.get_by_role("list", name="Alternatives").get_by_role("listitem")).to_have_count(2)

    page.get_by_role("tab", name="Answer").press("ArrowRight")
    expect(page.get_by_role("tabpanel")).to_contain_text(re.compile(r"\d+ tokens in \d+ steps"))
    tokens = "".join(page.locator("#steps .token").all_inner_texts())
    assert json.loads(tokens.replace("·", " ").replace("↵", "\n")) == answer
    assert page.locator("#steps .forced").count() and page.locator("#steps .chosen").count()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tabpanel")).to_contain_text(f"<|im_start|>user 🐦 {MARKUP}")
    assert page.locator("main img").count() == 0

    page.set_viewport_size({"width": 340, "height": 700})
    for name in ("Answer", "Tokens", "Prompt", "Code"):
        page.get_by_role("tab", name=name).click()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 340
    page.set_viewport_size({"width": 1280, "height": 720})


def test_notes_and_errors_are_marked_at_their_place(page):
    tool = '[{"name": "t", "parameters": {"properties": {"a": {%s}}}}]'
    for kind, text, marked, words in [
        ("JSON Schema", '{"properties": {"a b": {"minimum": "x"}}}', '"minimum"', "malformed"),
        (
            "JSON Schema",
            '{"type": "array",\n"uniqueItems": true}',
            '"uniqueItems"',
            "Line 2uniqueItems (checked)",
        ),
        ("JSON Schema", '{"type": "array",}', "}", "not JSON"),
        ("Regex", "ab)c", ")", "cannot be used"),
        ("Grammar", 'root ::= a\na ::= "x" (', 'a ::= "x" (', "line 2"),
        ("Tools", tool % '"maxLength": -1', '"maxLength"', "In /tools/t"),
        ("Tools", tool % '"uniqueItems": true', '"uniqueItems"', "checked"),
    ]:
        page.get_by_role("radio", name=kind).check()
        page.fill("#constraint", text)
        expect(page.locator("#verdict")).to_contain_text(words)
        expect(page.locator(".code mark")).to_have_text(marked)


def test_each_example_can_be_served(page):
    for example in page.get_by_role("group", name="Examples").get_by_role("button").all():
        example.click()
        expect(page.locator("#verdict")).to_contain_text("It can be served")
    run(page)
    expect(page.get_by_role("button", name="book_berth/nights").first).to_be_visible()


def test_the_copied_code_sends_the_same_request(page, monkeypatch, capsys):
    monkeypatch.setenv("GRAMSERVE_API_KEY", API_KEY)
    awkward = 'it\'s "true" $HOME \\/ 🐦'
    page.get_by_role("textbox", name="JSON Schema").fill(json.dumps({"const": [awkward, True, 2**70]}))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("tab", name="Code").click()

    def copied(name):
        page.get_by_role("button", name=f"Copy as {name}").click()
        return page.evaluate("() => navigator.clipboard.readText()")

    reply = json.loads(subprocess.check_output(copied("curl"), shell=True))
    exec(copied("Python"), {})
    answers = [reply["choices"][0]["message"]["content"], capsys.readouterr().out]
    assert list(map(json.loads, answers)) == [[awkward, True, 2**70]] * 2


def test_stop_ends_the_request(page, server):
    cancelled = '"method": "chat_stream", "status": 499'
    before = server.log.count(cancelled)
    page.get_by_role("radio", name="Regex").check()
    page.fill("#constraint", "([a-z]+ ){2000}")
    page.get_by_label("Max tokens").fill("7000")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#answer-text")).to_contain_text(re.compile("[a-z] [a-z]"))
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_contain_text("Stopped")
    wait_until(lambda: server.log.count(cancelled) > before, "the server has dropped it")


def test_a_dropped_picture_is_sent(page):
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "scan.png", {type: "image/png"}));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
    }"""
    page.get_by_label("Model").select_option("eyes")
    expect(page.get_by_role("button", name="Add a picture")).to_be_visible()
    page.get_by_role("button", name="Time of day").click()
    page.evaluate(drop, list(saved(picture(0))))
    expect(page.get_by_role("img", name="scan.png")).to_have_js_property("naturalWidth", 40)
    run(page)
    expect(page.locator("#prompt-text")).to_contain_text("[<|image_pad|>")


def test_a_pdfs_page_is_drawn_and_a_field_lights_its_box(page):
    reference = {"type": "string", "x-quote": True, "pattern": "^PY-[0-9]{5}$"}
    page.set_input_files("#picture-file", STATEMENT)
    expect(page.get_by_text("statement.pdf, page 1 of 2")).to_be_visible()
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("img", name="Page 2")).to_be_visible()
    page.fill("#constraint", json.dumps({"properties": {"reference": reference}, "required": ["reference"]}))
    run(page)
    page.get_by_role("button", name="/reference").hover()
    expect(page.locator("#page mark")).to_have_count(1)
    expect(page.locator("#field-detail mark")).to_have_text(
        json.loads(page.inner_text("#answer-text"))["reference"]
    )
