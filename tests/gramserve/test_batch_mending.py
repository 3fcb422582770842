"""A job tells the truth about its rows, and a second run asks only about what the first could not keep."""

import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gramserve import GramserveError
from tests.e2e.server import COMMAND, wait_until
from tests.gramserve.files import LABEL, read_lines, write_rows

JOB = [*LABEL, "-o", "out.jsonl"]


def said():
    return [row["answer"] and row["answer"]["said"] for row in read_lines()]


def test_only_rows_that_failed_changed_or_are_new_are_asked_again(echo, batch):
    write_rows("a", "b", "c", "d", "a")
    echo.problems = [200, GramserveError(400, "No.", "invalid_request")]
    assert batch(*JOB, "--concurrency", "1").exit_code == 3
    write_rows("new", "a", "b", "c mended", "a", "a")
    echo.asked = []
    assert batch(*JOB).exit_code == 0
    assert (sorted(echo.asked), said()) == (
        ["a", "b", "c mended", "new"],
        ["new", "a", "b", "c mended", "a", "a"],
    )


def test_a_limit_loses_no_answer(echo, batch):
    write_rows("a", "b", "c")
    for limit in ("2", "1", "9"):
        batch(*JOB, "--limit", limit)
        assert said() == ["a", "b", "c"][: int(limit)]
    assert len(echo.asked) == 3


def test_a_cut_answer_is_counted_apart_and_asked_again_with_another_budget(echo, batch):
    write_rows("a")
    echo.status = "closed_early"
    results = [batch(*JOB, "--max-tokens", "9") for _ in range(2)]
    assert {(each.exit_code, "0 answered, 0 failed, 1 cut" in each.output) for each in results} == {(3, True)}
    echo.status = "satisfied"
    assert (batch(*JOB, "--max-tokens", "99").exit_code, len(echo.asked)) == (0, 2)


def test_a_folder_may_lose_and_gain_files(echo, batch):
    Path("files").mkdir()
    arguments = ["files", *JOB[1:]]
    for name in ("a.txt", "b.txt", "Thumbs.db", "~$a.docx"):
        Path("files", name).write_text(name)
    batch(*arguments)
    Path("files/a.txt").rename("files/c.txt")
    Path("files/b.txt").unlink()
    assert (batch(*arguments).exit_code, [row["id"] for row in read_lines()]) == (0, ["c.txt"])
    assert sorted(echo.asked) == ["a.txt", "b.txt"]


def test_the_summary_names_the_files_that_failed_and_counts_the_rest(echo, batch):
    Path("files").mkdir()
    for name in "abcde":
        Path("files", f"{name}.txt").touch()
    summary = batch("files", *JOB[1:]).output
    assert "'c.txt' failed" in summary and "2 more failed" in summary


def test_other_weights_or_another_input_do_not_go_on_with_a_table(echo, batch):
    write_rows("a")
    batch(*JOB)
    write_rows("z", name="wrong.jsonl")
    assert "another input" in batch("wrong.jsonl", *JOB[1:]).output
    write_rows("a", "b")
    echo.revision = "pushed"
    assert ("another model revision" in batch(*JOB).output, said()) == (True, ["a"])


def test_deleting_the_output_starts_again_but_moving_an_edited_one_aside_does_not(echo, batch):
    write_rows("a")
    batch(*JOB)
    Path("out.jsonl").write_text("corrected")
    assert "Move it aside" in batch(*JOB).output
    Path("out.jsonl").rename("corrected.jsonl")
    assert (batch(*JOB).exit_code, said(), len(echo.asked)) == (0, ["a"], 1)
    Path("out.jsonl").unlink()
    assert (batch(*JOB).exit_code, len(echo.asked)) == (0, 2)


@pytest.mark.parametrize(
    ("meddle", "status", "words"),
    [
        (lambda: write_rows("x", "y", "zz"), 1, "rows.jsonl was changed while the job ran"),
        (lambda: os.remove("out.jsonl"), 0, "complete"),
    ],
)
def test_a_change_during_a_run_mixes_and_loses_nothing(echo, batch, meddle, status, words):
    write_rows("a", "hold", "c")
    with ThreadPoolExecutor() as thread:
        running = thread.submit(batch, *JOB, "--concurrency", "1")
        wait_until(lambda: echo.waiting, "the second row is in flight")
        meddle()
        echo.is_holding = False
    assert (running.result().exit_code, words in running.result().output) == (status, True)
    assert said() == ["a", "hold", "c"]


@pytest.mark.parametrize(
    ("ids", "cause"), [((1, 2, " 1"), "Rows 1 and 3 both have '1'"), ((1, ""), "Row 2 has nothing")]
)
def test_ids_must_tell_the_rows_apart(echo, batch, ids, cause):
    write_rows(*({"ref": each, "text": "a"} for each in ids))
    assert (cause in batch(*JOB, "--id", "ref").output, echo.asked) == (True, [])


def test_an_empty_row_shifts_no_id(batch):
    Path("rows.csv").write_text("Title\ntext,more\na,\n,\n\nb,\n")
    batch("rows.csv", *JOB[1:])
    assert [row["id"] for row in read_lines()] == [1, 4]


@pytest.mark.parametrize("column", ["text", "body"])
def test_an_empty_text_is_not_asked_about_whatever_else_the_prompt_has(echo, batch, column):
    write_rows({"day": "May", column: "A long text"}, {"day": "June", column: " "})
    batch(*JOB, "--prompt", f"{{day}}: {{{column}}}")
    assert (echo.asked, read_lines()[1]["error"]) == (
        ["May: A long text"],
        f"The row has nothing in {column!r}.",
    )


def test_the_models_validators_judge_new_and_kept_answers(echo, batch):
    code = """
from pydantic import BaseModel, field_validator
class Said(BaseModel):
    said: str
    @field_validator("said")
    @classmethod
    def short(cls, said):
        print("noise")
        assert len(said) < {}, "too wordy"
        return said
"""
    write_rows("a", "abc", "abcde")
    for limit, failed in ((5, 1), (2, 2)):
        Path("mine.py").write_text(code.format(limit) + "#" * limit)
        assert f"{failed} failed" in batch(*JOB, "--schema", "mine.py:Said").output
    assert (said(), echo.asked.count("a")) == (["a", None, None], 1)
    assert "Said rejects said, 'abcde': Assertion failed, too wordy" in read_lines()[2]["error"]


def test_a_line_separator_in_an_answer_breaks_no_line(batch):
    write_rows("a\u2028b\x85c")
    Path("schema.json").rename("schema.YAML")
    Path("schema.YAML").write_text("type: object")
    batch(*JOB, "--schema", "schema.YAML")
    assert said() == ["a\u2028b\x85c"]


def test_a_write_that_fails_names_its_file(echo, folder):
    write_rows(*(f"{number} " * 2000 for number in range(20)))
    ran = subprocess.run(
        [COMMAND, "batch", "--url", echo.url, *JOB],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (ran.returncode, "out.jsonl.resume cannot be written" in ran.stderr) == (1, True)
