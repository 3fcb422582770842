import json
from contextlib import closing
from pathlib import Path

from benchmarks.trust import calibration
from gramserve.batch.answers import Answer
from gramserve.batch.inputs.source import Source
from gramserve.batch.journal import Journal, journal_path
from gramserve.batch.snapshot import Snapshot
from tests.benchmarks.runs import printed_rows


def test_a_confidence_that_tells_all_keeps_every_promise(tmp_path, capsys):
    rows, output = Path(tmp_path, "rows.jsonl"), Path(tmp_path, "out.csv")
    rows.write_text("".join(json.dumps({"text": str(number), "a": 1}) + "\n" for number in range(200)))
    answers = [
        Answer("satisfied", f'{{"a": {each}}}', None, [{"pointer": "/a", "confidence": each}])
        for each in (0, 1, 1, 1)
    ]
    with closing(Journal(output, journal_path(output))) as journal:
        keys = (entry.key for entry in Snapshot(Source(rows, "utf-8").rows(["text"]), ["text"], None))
        journal.write(
            zip(keys, answers * 50, strict=True),
            job={"schema": {"properties": {"a": {}}}, "prompt": "{text}"},
        )
    calibration.main([str(rows), str(output), "--splits", "2"])
    assert {(row["splits with a threshold"], row["AUROC"]) for row in printed_rows(capsys)} == {
        ("1.000", "1.000")
    }
