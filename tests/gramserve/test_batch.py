import csv
import json
import shutil
import signal
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from deployments.launch.job_application import spread_over
from gramserve import GramserveError
from gramserve.command import main
from gramserve.commands import batch as command
from gramserve.servers import HttpServer
from tests.e2e.server import COMMAND, wait_until
from tests.hub import local_hub

SAMPLES = Path(__file__).with_name("batch_samples")
LABEL = ["rows.jsonl", "--schema", "schema.json", "--prompt", "{text}"]


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with chdir(tmp_path):
        Path("schema.json").write_text('{"properties": {"said": {"type": "string"}}}')
        yield


@pytest.fixture
def batch(echo):
    return lambda *arguments: CliRunner().invoke(
        main, ["batch", "--url", echo.url, *arguments], catch_exceptions=False
    )


def write_rows(*texts):
    Path("rows.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def read_lines(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_each_row_has_its_answer_or_its_error(batch):
    write_rows("é\n  a", "too long", float("nan"))
    assert "1 answered, 2 failed" in batch(*LABEL, "-o", "out.jsonl", "--fields").output
    assert sorted(read_lines(), key=lambda row: row["id"]) == [
        {
            "id": 1,
            "answer": {"said": "é\n  a"},
            "status": "satisfied",
            "error": None,
            "fields": [{"pointer": "/said"}],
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


def test_no_cell_is_a_formula(batch):
    texts = ["=SUM(A1)", " +1", "@a", "-2", "'a", 'a,\n"b']
    write_rows(*texts)
    batch(*LABEL, "-o", "out.csv", "--id", "text", "--concurrency", "1")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (
        [row["id"] for row in rows]
        == [row["answer.said"] for row in rows]
        == [*("'" + t for t in texts[:5]), texts[5]]
    )
    assert [json.loads(row["answer"])["said"] for row in rows] == texts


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
    assert (sorted(row["id"] for row in read_lines()), len(echo.asked)) == ([*range(1, 61)], 36)


def test_a_job_goes_on_with_the_weights_that_it_began_with(echo, monkeypatch, tmp_path):
    started = []

    @contextmanager
    def application(source, *_):
        started.append(source)
        yield command._Reached(HttpServer(echo.url, None), 1, sys.stderr)

    monkeypatch.setattr(command, "_started", application)
    write_rows("a", "b")
    arguments = ["batch", *LABEL, "-o", "out.jsonl", "--model", "org/model"]
    with local_hub(monkeypatch, tmp_path) as hub:
        first = hub.push("org/model", files={"config.json": b"old"})
        CliRunner().invoke(main, arguments, catch_exceptions=False)
        Path("out.jsonl").write_text(Path("out.jsonl").read_text().splitlines(keepends=True)[0])
        hub.push("org/model", files={"config.json": b"new"})
        CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (started, len(read_lines())) == ([f"org/model@{first}"] * 2, 2)


def test_a_stop_within_any_write_loses_and_doubles_nothing(batch):
    write_rows("a", "b\nc", "d")
    arguments = [*LABEL, "-o", "out.csv", "--concurrency", "1"]
    batch(*arguments)
    output, journal = Path("out.csv").read_bytes(), Path("out.csv.resume").read_bytes()
    head, *entries = journal.splitlines(keepends=True)
    states, written = [(head[:9], 0)], 0
    for count, entry in enumerate(entries):
        before, size = head + b"".join(entries[:count]), int(entry.split()[1])
        states += [
            (before + entry[:3], written),
            *((before + entry, written + part) for part in (0, size - 1)),
        ]
        written += size
    for kept, length in states:
        Path("out.csv.resume").write_bytes(kept)
        Path("out.csv").write_bytes(output[:length])
        assert (batch(*arguments).exit_code, Path("out.csv").read_bytes()) == (0, output)


@pytest.mark.parametrize(
    ("change", "more", "cause"),
    [
        (lambda: write_rows("b"), [], "another input"),
        (lambda: Path("schema.json").write_text("true"), [], "another schema"),
        (lambda: None, ["--prompt", "{text}?"], "another prompt"),
        (lambda: None, ["--model", "other"], "another model"),
        (lambda: None, ["--fields"], "another --fields"),
        (lambda: Path("out.jsonl").write_text(Path("out.jsonl").read_text().upper()), [], "changed"),
        (lambda: Path("out.jsonl").write_text(Path("out.jsonl").read_text() + "mine"), [], "added to"),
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
    echo.troubles = [200, trouble]
    assert batch(*LABEL, "-o", "out.jsonl", "--concurrency", "1").exit_code == 1
    assert "2 answered, 0 failed" in batch(*LABEL, "-o", "out.jsonl").output


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("version", ["1"])
def test_a_job_that_an_earlier_release_began_goes_on(echo, batch, version, output):
    shutil.copytree(SAMPLES / version, ".", dirs_exist_ok=True)
    begun = Path(output).read_bytes()
    assert "3 answered, 1 failed" in batch(*LABEL, "-o", output).output
    assert Path(output).read_bytes().startswith(begun) and sorted(echo.asked) == ["c", "d"]


def test_openais_batch_format(batch):
    def request(name, words, url="/v1/chat/completions"):
        body = {"model": "gpt", "messages": [{"role": "user", "content": words}], "stream": True}
        return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body}) + "\n"

    Path("in.jsonl").write_text(
        request("a", "Hi") + request("b", "too long") + request("c", "", "/v1/embeddings")
    )
    assert "no model 'gpt'" in batch("in.jsonl", "-o", "out.jsonl").output
    batch("in.jsonl", "-o", "out.jsonl", "--model", "echo")
    lines = {line["custom_id"]: line for line in read_lines()}
    assert (lines["a"]["response"]["body"]["model"], lines["a"]["error"]) == ("echo", None)
    assert [(lines[name]["response"]["status_code"], lines[name]["error"]["code"]) for name in "bc"] == [
        (400, "context_length_exceeded"),
        (400, "invalid_url"),
    ]


@pytest.mark.parametrize(
    ("nodes", "replicas", "cpus"),
    [
        ([{"CPU": 8}], 1, None),
        ([{}, {"CPU": 4}, {"CPU": 8}], 3, 4),
        ([{"CPU": 4}, {"GPU": 2}, {"GPU": 1}], 3, None),
    ],
)
def test_a_job_may_take_the_whole_cluster(nodes, replicas, cpus):
    settings = spread_over(nodes)
    assert (settings["autoscaling_config"]["max_replicas"], settings.get("num_cpus")) == (replicas, cpus)
