"""Measures an extraction's side effects: another client's latency, and the ingress's memory."""

import threading
import time
from statistics import median

import httpx
import psutil

from benchmarks.report import Row

_PAUSE_S = 3
_QUESTION = {"messages": [{"role": "user", "content": "Does cork float?"}], "guided_choice": ["yes", "no"]}


def ingress_bytes() -> int:
    """The resident memory of the largest ingress replica on this machine."""
    processes = psutil.process_iter(["cmdline", "memory_info"])
    ingresses = (each for each in processes if "".join(each.info["cmdline"] or ()).endswith(":ingress"))
    return max((each.info["memory_info"].rss for each in ingresses), default=0)


class Bystander:
    def __init__(self, url: str) -> None:
        self._url, self._done, self._thread = url, threading.Event(), threading.Thread(target=self._watch)
        self._waits, self._sizes = list[float](), list[int]()

    def __enter__(self) -> "Bystander":
        self._ask()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._sizes.append(ingress_bytes())

    def figures(self) -> Row:
        alone, *beside = self._waits
        return {
            "a neighbour alone, s": alone,
            "beside it": median(beside) if beside else None,
            "at worst": max(beside, default=None),
            "ingress grows, MiB": (max(self._sizes) - self._sizes[0]) / 2**20,
        }

    def _watch(self) -> None:
        while not self._done.wait(_PAUSE_S):
            self._ask()

    def _ask(self) -> None:
        started = time.perf_counter()
        httpx.post(f"{self._url}/chat/completions", json=_QUESTION, timeout=None).raise_for_status()
        self._waits.append(time.perf_counter() - started)
        self._sizes.append(ingress_bytes())
