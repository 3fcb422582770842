"""What a server keeps busy while it answers: its GPU, and the cores of its processes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import fmean

import psutil
import pynvml

from benchmarks.report import Row

_GPU_PERIOD_S = 0.1
_BUSIEST = 3


@contextmanager
def usage_of(server: psutil.Process) -> Iterator[Row]:
    """The row is filled in at the end. The GPU's share is that of the time in which any kernel ran."""
    row: Row = {}
    began, before = time.perf_counter(), _cpu_seconds(server)
    with _gpu_samples() as samples:
        yield row
    seconds = time.perf_counter() - began
    cores = {each: (spent - before.get(each, 0)) / seconds for each, spent in _cpu_seconds(server).items()}
    busiest = sorted(cores, key=cores.__getitem__, reverse=True)[:_BUSIEST]
    row["GPU busy %"] = fmean(samples) if samples else None
    row["cores"] = sum(cores.values())
    row["busiest"] = ", ".join(f"{_name(each)} {cores[each]:.2f}" for each in busiest)


def _cpu_seconds(server: psutil.Process) -> dict[psutil.Process, float]:
    spent = {}
    for each in (server, *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            spent[each] = sum(each.cpu_times()[:2])
    return spent


def _name(process: psutil.Process) -> str:
    """The module that it runs, or else its title."""
    with suppress(psutil.NoSuchProcess):
        words = process.cmdline() or [process.name()]
        return (words[words.index("-m") + 1] if "-m" in words else words[0]).rpartition("/")[2][-24:]
    return "ended"


@contextmanager
def _gpu_samples() -> Iterator[list[int]]:
    samples, done = list[int](), threading.Event()

    def sample() -> None:
        with suppress(pynvml.NVMLError):  # there is no GPU
            pynvml.nvmlInit()
            gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
            while not done.wait(_GPU_PERIOD_S):
                samples.append(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu)

    threading.Thread(target=sample).start()
    try:
        yield samples
    finally:
        done.set()
