import pytest

from benchmarks.host import __main__ as host
from tests.benchmarks.runs import printed_rows
from tests.conftest import TEST_MODEL

pytest.importorskip("triton")


def test_every_script_is_played_and_each_process_is_counted(capsys):
    host.main(["--tokenizer", TEST_MODEL, "--sequences", "4", "--rounds", "1", "--step-ms", "1", "--bare"])
    [row] = printed_rows(capsys)
    assert float(row["engine µs"]) > 0 and float(row["workers µs"]) > 0
    assert float(row["steps in a graph %"]) == 100
