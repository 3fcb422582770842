from benchmarks.host import __main__ as host
from tests.benchmarks.runs import printed_rows
from tests.conftest import TEST_MODEL


def test_every_script_is_played_through_the_server_and_each_process_is_counted(capsys):
    host.main(["--tokenizer", TEST_MODEL, "--sequences", "4", "--rounds", "1", "--step-ms", "1"])
    [row] = printed_rows(capsys)
    assert all(float(row[f"{name} µs"]) > 0 for name in ("engine", "workers", "replica", "ingress", "proxy"))
