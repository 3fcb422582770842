import json
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from gramserve import GramserveError
from gramserve.command import jobs as command
from gramserve.command import main
from gramserve.command.launch.job_application import scaling_for
from gramserve.transport.servers import HttpServer
from tests.e2e.server import COMMAND, wait_until
from tests.gramserve.files import LABEL, read_lines, read_table, write_rows
from tests.hub import local_hub

SAMPLES = Path(__file__).with_name("batch_samples")


def test_each_row_has_its_answer_or_its_error(batch):
    write_rows("é\n  a", "too long", float("nan"))
    result = batch(*LABEL, "-o", "out.jsonl", "--fields")
    assert ("1 answered, 2 failed, 0 cut" in result.output, result.exit_code) == (True, 3)
    assert read_lines() == [
        {
            "id": 1,
            "answer": {"said": "é\n  a"},
            "status": "satisfied",
            "error": None,
            "fields": [{"pointer": "/said", "confidence": 0.9}],
        },
        {"id": 2, "answer": None, "status": "error", "error": "Too long.", "fields": None},
        {
            "id": 3,
            "answer": None,
            "status": "error",
            "error": "The row has nothing in 'text'.",
            "fields": None,
        },
    ]


def test_the_schemas_notes_come_before_the_rows(echo, batch):
    write_rows("a")
    echo.notes = [
        {
            "pointer": "/required",
            "keyword": "required",
            "how": "interpreted",
            "detail": "Did you mean 'said'?",
        }
    ]
    output = batch(*LABEL, "-o", "out.jsonl").output
    assert output.startswith("/required (interpreted): Did you mean 'said'?\n")


def test_documents_and_long_texts_are_extracted(echo, batch):
    Path("files").mkdir()
    texts = {"a.pdf": "%PDF", "b.txt": "long " * 5000, "c.txt": "a little too long", "d.txt": "short"}
    for name, text in texts.items():
        Path("files", name).write_text(text)
    batch("files", "--schema", "schema.json", "--prompt", "In {file}: {text}", "-o", "out.jsonl")
    said = {row["id"]: row["answer"]["said"] for row in read_lines()}
    extracted = {name: [f"In {name}: (the document)", texts[name]] for name in ("a.pdf", "b.txt", "c.txt")}
    assert said == extracted | {"d.txt": "In d.txt: short"}


def test_a_blank_row_is_not_asked_about(echo, batch):
    write_rows(" ", None)
    assert ("2 failed" in batch(*LABEL, "-o", "out.jsonl").output, echo.asked) == (True, [])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_goes_on_after_a_stop(echo, batch, stop):
    write_rows(*(f"{number} hold" if number % 7 == 0 else str(number) for number in range(1, 61)))
    arguments = [*LABEL, "-o", "out.jsonl", "--concurrency", "4"]
    with subprocess.Popen([COMMAND, "batch", "--url", echo.url, *arguments]) as job:
        wait_until(lambda: echo.waiting == 4, "only the held rows are in flight")
        assert "Another job" in batch(*arguments).output
        job.send_signal(stop)
    assert (job.returncode, len(read_lines())) == (130 if stop == signal.SIGINT else -stop, 24)
    echo.is_holding, echo.asked = False, []
    assert batch(*arguments).exit_code == 0
    assert ([row["id"] for row in read_lines()], len(echo.asked)) == ([*range(1, 61)], 36)


def test_a_job_goes_on_with_the_weights_that_it_began_with(echo, folder, monkeypatch, tmp_path):
    started = []

    @contextmanager
    def application(source, *_):
        started.append(source)
        yield command._Connection(HttpServer(echo.url, None), 1, sys.stderr)

    monkeypatch.setattr(command, "_started", application)
    write_rows("a")
    arguments = ["batch", *LABEL, "-o", "out.jsonl", "--model", "org/model"]
    with local_hub(monkeypatch, tmp_path) as hub:
        first = hub.push("org/model", files={"config.json": b"old"})
        CliRunner().invoke(main, arguments, catch_exceptions=False)
        write_rows("a", "b")
        hub.push("org/model", files={"config.json": b"new"})
        CliRunner().invoke(main, arguments, catch_exceptions=False)
        CliRunner().invoke(main, arguments, catch_exceptions=False)  # with nothing to ask, it starts no model
    assert (started, len(read_lines())) == ([f"org/model@{first}"] * 2, 2)


@pytest.mark.parametrize("kept", [0, 5, None])
def test_a_kill_within_a_write_loses_and_doubles_nothing(echo, batch, kept):
    """The journal has the third row's answer, and the output none, a part or all of its line."""
    write_rows("a", "b\nc", "d")
    arguments = [*LABEL, "-o", "out.csv", "--concurrency", "1"]
    dying = f"""
import os, sys
from gramserve.batch.output_file import OutputFile
from gramserve.command import main
append = OutputFile.append
def dying(self, lines, answers):
    append(self, lines, answers)
    if lines.startswith(b"3,"):
        os.truncate("out.csv", os.path.getsize("out.csv") - len(lines) + len(lines[:{kept}]))
        os._exit(9)
OutputFile.append = dying
main()"""
    assert subprocess.call([sys.executable, "-c", dying, "batch", "--url", echo.url, *arguments]) == 9
    assert batch(*arguments).exit_code == 0
    assert [row["answer.said"] for row in read_table("out.csv")] == echo.asked == ["a", "b\nc", "d"]


@pytest.mark.parametrize(
    ("change", "more", "cause"),
    [
        (lambda: Path("schema.json").write_text("true"), [], "another schema"),
        (lambda: None, ["--prompt", "{text}?"], "another prompt"),
        (lambda: None, ["--model", "other"], "another model"),
        (lambda: None, ["--system", "Be brief."], "another --system"),
        (lambda: None, ["--temperature", "1"], "another --temperature"),
        (
            lambda: Path("out.jsonl.resume").write_text("Notes of mine, in a file of that name."),
            [],
            "damaged",
        ),
        (lambda: Path("out.jsonl").write_text(Path("out.jsonl").read_text().upper()), [], "changed"),
        (lambda: Path("out.jsonl").write_text(Path("out.jsonl").read_text() + "mine"), [], "changed"),
        (lambda: Path("out.jsonl").write_text('{"id": 1}\n'), [], "changed"),
        (lambda: Path("out.jsonl.resume").unlink(), [], "no job of gramserve's"),
        (
            lambda: Path("out.jsonl.resume").write_text('{"format": "gramserve-batch", "version": 99}\n'),
            [],
            "Upgrade",
        ),
    ],
)
def test_it_refuses_to_go_on_with_another_job_and_leaves_the_output(batch, change, more, cause):
    write_rows("a")
    batch(*LABEL, "-o", "out.jsonl")
    change()
    before = Path("out.jsonl").read_bytes()
    result = batch(*LABEL, "-o", "out.jsonl", *more)
    assert (result.exit_code, cause in result.output, Path("out.jsonl").read_bytes()) == (1, True, before)


@pytest.mark.parametrize("trouble", [404, GramserveError(404, "No such model.", "model_not_found")])
def test_a_fault_of_the_server_is_no_fault_of_the_row(echo, batch, trouble):
    write_rows("a", "b")
    echo.problems = [200, trouble]
    assert batch(*LABEL, "-o", "out.jsonl", "--concurrency", "1").exit_code == 1
    assert "2 answered, 0 failed" in batch(*LABEL, "-o", "out.jsonl").output


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_job_that_an_earlier_release_began_goes_on(echo, batch, version, output):
    shutil.copytree(SAMPLES / version, ".", dirs_exist_ok=True)
    echo.content = '{"said": "anew"}'
    assert "3 answered, 1 failed" in batch(*LABEL, "-o", output).output
    answers = (
        [row["answer"] for row in read_lines()]
        if output == "out.jsonl"
        else [json.loads(row["answer"] or "null") for row in read_table(output)]
    )
    assert answers == [{"said": "a"}, None, {"said": "anew"}, {"said": "anew"}]
    assert sorted(echo.asked) == ["c", "d", "too long"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: write_rows("z", "y"), "another input"),
        (lambda: Path("out.jsonl").write_text(Path("out.jsonl").read_text().upper()), "changed"),
    ],
)
def test_a_journal_of_version_1_is_converted_only_if_it_fits(batch, change, cause):
    shutil.copytree(SAMPLES / "1", ".", dirs_exist_ok=True)
    change()
    assert cause in batch(*LABEL, "-o", "out.jsonl").output
    assert Path("out.jsonl.resume").read_bytes() == (SAMPLES / "1/out.jsonl.resume").read_bytes()


def test_a_folder_that_version_1_began_keeps_each_answer_with_its_file(echo, batch):
    shutil.copytree(SAMPLES / "1/folder", ".", dirs_exist_ok=True)
    batch("files", "--schema", "schema.json", "--prompt", "{text}", "-o", "out.jsonl")
    assert ([(row["id"], row["answer"]["said"]) for row in read_lines()], echo.asked) == (
        [("a.txt", "a"), ("b.txt", "b")],
        ["b"],
    )


def test_openais_batch_format(batch):
    def request(name, words, url="/v1/chat/completions"):
        body = {"model": "gpt", "messages": [{"role": "user", "content": words}], "stream": True}
        return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body}) + "\n"

    Path("in.jsonl").write_text(
        request("a", "Hi") + request("b", "too long") + request("c", "", "/v1/embeddings")
    )
    assert "no model 'gpt'" in batch("in.jsonl", "-o", "out.jsonl").output
    assert "1 answered, 2 failed" in batch("in.jsonl", "-o", "out.jsonl", "--model", "echo").output
    lines = {line["custom_id"]: line for line in read_lines()}
    assert (lines["a"]["response"]["body"]["model"], lines["a"]["error"]) == ("echo", None)
    assert [(lines[name]["response"]["status_code"], lines[name]["error"]["code"]) for name in "bc"] == [
        (400, "context_length_exceeded"),
        (400, "invalid_url"),
    ]
    Path("in.jsonl").write_text(request("a", "Hi") + request("a", "Ho"))
    assert "Rows 1 and 2 both have 'a' in 'custom_id'" in batch("in.jsonl", "-o", "more.jsonl").output


@pytest.mark.parametrize(
    ("nodes", "replicas", "cpus"),
    [
        ([{"CPU": 8}], 1, None),
        ([{}, {"CPU": 4}, {"CPU": 8}], 3, 4),
        ([{"CPU": 4}, {"GPU": 2}, {"GPU": 1}], 3, None),
    ],
)
def test_a_job_may_take_the_whole_cluster(nodes, replicas, cpus):
    settings = scaling_for(nodes)
    assert (settings["autoscaling_config"]["max_replicas"], settings.get("num_cpus")) == (replicas, cpus)
