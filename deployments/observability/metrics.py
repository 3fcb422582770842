"""The Prometheus metrics. Ray exports each as `ray_gramserve_<name>`, with its replica's labels."""

from collections import Counter
from typing import Any

from ray.serve import metrics

from grammar_cache.single_flight import SingleFlightCache

_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]

_COUNTERS = {
    "generated_tokens": "Tokens of finished choices",
    "prompt_tokens": "Tokens of their prompts",
    "cached_prompt_tokens": "Tokens of those that the prefix cache supplied",
    "drafted_tokens": "Tokens that were fed as drafts",
    "accepted_draft_tokens": "Drafted tokens that came true",
    "rewound_tokens": "Tokens that were taken back: failed checks, other starts of a value, and loops",
    "constraint_cache_hits": "Constraints found in this replica's cache",
    "constraint_cache_misses": "Constraints that had to be fetched or compiled",
    "early_closes": "Answers that were closed early or had a value substituted",
    "encoded_images": "Images that were not in this replica's cache",
    "resumes": "Requests that were moved from a lost replica",
    "worker_moves": "Requests that were moved from a lost worker, or to the slow lane",
    "compiler_errors": "Compiles that failed by a bug of the compiler's",
    "invalid_answers": "Answers that the final validator caught",
}
_GAUGES = {
    "running_sequences": "Sequences in the batch",
    "waiting_sequences": "Sequences in the engine's queue",
    "kv_cache_use": "The share of KV pages that sequences hold",
}
_HISTOGRAMS = {
    "time_to_first_token_seconds": "From a request's arrival at a model replica to its first text",
    "compile_seconds": "From a cache miss in the pool to the compiled constraint",
}


class Metrics:
    """One replica's metrics. A metric is exported once it has been recorded."""

    def __init__(self) -> None:
        self._counters = {n: metrics.Counter(f"gramserve_{n}", text) for n, text in _COUNTERS.items()}
        self._gauges = {n: metrics.Gauge(f"gramserve_{n}", text) for n, text in _GAUGES.items()}
        self._histograms = {
            n: metrics.Histogram(f"gramserve_{n}", text, _SECONDS) for n, text in _HISTOGRAMS.items()
        }
        tags: Any = ("model", "method")  # Ray's type annotation allows only one tag
        with_status: Any = (*tags, "status")
        self._requests = metrics.Counter("gramserve_requests", "Requests that have ended", with_status)
        self._request_seconds = metrics.Histogram(
            "gramserve_request_seconds",
            "From a request's arrival at the ingress to its end",
            _SECONDS,
            tags,
        )
        self._reported: Counter[str] = Counter()

    def count(self, name: str) -> None:
        self._counters[name].inc()

    def count_request(self, model: str, method: str, status: int, seconds: float) -> None:
        tags = {"model": model, "method": method}
        self._requests.inc(tags=tags | {"status": str(status)})
        self._request_seconds.observe(seconds, tags)

    def observe(self, name: str, seconds: float) -> None:
        self._histograms[name].observe(seconds)

    def report_cache(self, cache: SingleFlightCache[Any]) -> None:
        self.report({"constraint_cache_hits": cache.hits, "constraint_cache_misses": cache.misses})

    def report(self, stats: dict[str, float]) -> None:
        """Takes the present value of gauges, and the running totals of counters."""
        for name, value in stats.items():
            if name in self._gauges:
                self._gauges[name].set(value)
            elif (growth := int(value) - self._reported[name]) > 0:
                self._counters[name].inc(growth)
                self._reported[name] += growth
