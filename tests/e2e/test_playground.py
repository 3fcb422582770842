"""The page in a real browser, against real models and compilers."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.e2e.server import API_KEY, wait_until
from tests.e2e.test_extraction import STATEMENT
from tests.replicas.images.models import picture, saved

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def locked(browser, server):
    """A new tab, since a reload would keep the last test's form."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        tab, faults = context.new_page(), []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
        tab.goto(server.url)
        yield tab
    assert faults == []


@pytest.fixture
def page(locked):
    enter_key(locked, API_KEY)
    expect(locked.locator("#model option")).to_have_text(["smol", "org/one-slot", "eyes", "tuned"])
    return locked


def enter_key(page, key):
    page.get_by_role("textbox", name="API key").fill(key)
    page.keyboard.press("Enter")


def run(page):
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("status")).to_contain_text("It is valid")


def test_only_the_real_key_is_taken_and_it_outlives_a_reload(locked):
    expect(locked.get_by_role("dialog")).to_contain_text("until this tab closes")
    enter_key(locked, "wrong")
    expect(locked.get_by_role("dialog")).to_contain_text("refused")
    enter_key(locked, API_KEY)
    expect(locked.locator("#model")).to_have_value("smol")
    locked.reload()
    locked.get_by_role("button", name="Review").click()
    run(locked)
    assert locked.inner_text("#answer-text") in ("positive", "mixed", "negative")


def test_a_thought_is_shown_apart_from_the_answer(page):
    page.select_option("#model", "org/one-slot")
    page.get_by_role("button", name="Review").click()
    page.get_by_label("Thinking").select_option("low")
    page.get_by_label("Max tokens").fill("80")
    run(page)
    assert page.text_content("#thought p").strip()
    assert page.inner_text("#answer-text").strip() in ("positive", "mixed", "negative")


def test_a_field_lights_its_source_and_text_stays_text(page):
    schema = {"properties": {"tag": {"const": MARKUP}, "bird": {"enum": ["puffin", "tern"]}}}
    page.get_by_label("Document").fill(f"🐦 {MARKUP} A puffin or a tern.")
    page.get_by_role("textbox", name="JSON Schema").fill(json.dumps(schema | {"required": ["tag", "bird"]}))
    run(page)
    answer = json.loads(page.inner_text("#answer-text"))
    page.get_by_role("button", name="/tag").hover()
    expect(page.locator(".editor mark")).to_have_text(MARKUP)
    page.get_by_role("button", name=re.compile(r"bird.*confidence \d+%")).hover()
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
    page.get_by_role("tab", name="Tokens").click()
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 340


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
        page.fill("#instruction", "")
        example.click()
        expect(page.locator("#instruction")).not_to_have_value("")  # a picture's example loads later
        expect(page.locator("#verdict")).to_contain_text("It can be served")
        page.select_option("#model", "smol")  # and chooses a model that sees
    run(page)
    expect(page.get_by_role("button", name="book_berth/nights").first).to_be_visible()


def test_the_copied_code_gives_the_same_sampled_answer(page, monkeypatch, capsys):
    monkeypatch.setenv("GRAMSERVE_API_KEY", API_KEY)
    page.get_by_role("radio", name="Regex").check()
    page.fill("#constraint", "[0-9]{6}")
    page.get_by_label("Temperature").fill("2")
    run(page)
    answer = page.inner_text("#answer-text")
    page.get_by_role("tab", name="Code").click()

    def copied(name):
        page.get_by_role("button", name=f"Copy as {name}").click()
        expect(page.locator(f"#{name.lower()}-note")).to_have_text("Copied.")
        return page.evaluate("() => navigator.clipboard.readText()")

    reply = json.loads(subprocess.check_output(copied("curl"), shell=True))
    exec(copied("Python"), {})
    assert [reply["choices"][0]["message"]["content"], capsys.readouterr().out.strip()] == [answer] * 2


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


def test_a_picture_reaches_the_prompt(page):
    page.select_option("#model", "eyes")
    page.get_by_role("button", name="Time of day").click()
    scan = {"name": "scan.png", "mimeType": "image/png", "buffer": saved(picture(0))}
    page.set_input_files("#picture-file", scan)
    expect(page.get_by_role("img", name="scan.png")).to_be_visible()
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
    expect(page.locator(".excerpt mark")).to_have_text(
        json.loads(page.inner_text("#answer-text"))["reference"]
    )
