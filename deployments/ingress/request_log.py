"""One log line, and one count, for each request."""

import json
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from deployments.observability.metrics import Metrics
from deployments.serve_compat import request_id
from deployments.wire.body import Json
from grammar_cache.request_errors import GramserveError
from replicas.events import Event, Finish

logger = logging.getLogger("ray.serve")


class RequestRecord:
    """What is logged about one request. The code that serves the request fills it in."""

    def __init__(self) -> None:
        self.model: str | None = None
        self.prompts: list[list[int]] = []
        self.prompt_texts: list[str] = []
        self.first_chunk_s: float | None = None
        self.finishes: list[Finish] = []
        self._tokens: Counter[int] = Counter()
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def note(self, events: Iterable[Event]) -> None:
        self.first_chunk_s = self.first_chunk_s or self.seconds
        for event in events:
            if isinstance(event, Finish):
                self.finishes.append(event)
                self._tokens[event.choice] = event.completion_tokens
            else:  # count as we go, since a stream may never finish
                self._tokens[event.choice] += len(event.token_ids)

    def add(self, part: "RequestRecord") -> None:
        """Adds the counts of a sub-request, such as one window of an extraction."""
        self.prompts += part.prompts
        self.finishes += part.finishes
        self._tokens += part._tokens

    def to_json(self) -> Json:
        statuses = sorted({finish.constraint_status for finish in self.finishes if finish.constraint_status})
        return {
            "model": self.model,
            "prompt_tokens": sum(map(len, self.prompts)),
            "completion_tokens": self._tokens.total(),
            "first_chunk_s": self.first_chunk_s,
            "total_s": self.seconds,
            "constraint_status": ",".join(statuses) or None,
            **({"prompts": self.prompt_texts} if self.prompt_texts else {}),
        }


@contextmanager
def logged(method: str, metrics: Metrics) -> Iterator[RequestRecord]:
    record, status, code = RequestRecord(), 200, None
    name = request_id()  # read now, since a stream may be closed outside its request's context
    try:
        yield record
    except BaseException as error:
        status, code = (error.status, error.code) if isinstance(error, GramserveError) else (499, "cancelled")
        raise
    finally:
        line = {"id": name, "method": method, "status": status, "code": code, **record.to_json()}
        logger.info("request %s", json.dumps(line))  # in ASCII, so that no text can forge a line
        metrics.count_request(record.model or "", method, status, record.seconds)


@contextmanager
def refusal_logged(method: str, metrics: Metrics) -> Iterator[None]:
    """Logs a refusal by the HTTP layer, which comes before `method` and its own logging."""
    try:
        yield
    except GramserveError:
        with logged(method, metrics):
            raise
