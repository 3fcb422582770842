"""Runs extractions on one model's replicas."""

import asyncio
import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

import tenacity

from deployments.documents.pages import Document
from deployments.extraction.job import Extraction
from deployments.extraction.window_requests import WindowRequest
from deployments.ingress.failures import as_gramserve_errors
from deployments.ingress.request_log import RequestRecord
from deployments.ingress.served_model import ServedModel
from deployments.serve_compat import detached_context
from deployments.wire.body import Json
from deployments.wire.extraction import ExtractionRequest
from grammar_cache.constraint import Schema
from grammar_cache.request_errors import GramserveError

_OVERLOAD_RETRY_S = 120
"""How long one window retries on a full queue. Failing sooner would waste all the other windows' work."""


async def extraction_events(
    model: ServedModel,
    request: ExtractionRequest,
    schema: Schema,
    documents: Sequence[Document],
    record: RequestRecord,
) -> AsyncGenerator[Json, None]:
    """Yields progress events, and then the reply."""
    window_model = _WindowModel(model, record)
    job = await asyncio.to_thread(Extraction, request, json.loads(schema.text), documents, window_model)
    with model.extractions.joined():
        async with aclosing(job.read()) as progress:
            yield _progress(0, job)
            async for done in progress:
                yield _progress(done, job)
    reply = await asyncio.to_thread(job.reply)
    if not await model.is_valid(schema, await asyncio.to_thread(json.dumps, reply["value"])):
        message = (
            "Each value that was found fits its own part of the schema, but together they break a keyword "
            "that spans several, such as `if`, `contains` or `dependentRequired`. Loosen it."
        )
        raise GramserveError(422, message, "nothing_to_extract", "schema")
    yield {"type": "extraction.completed", "object": "extraction", "model": request.model, **reply}


def _progress(done: int, job: Extraction) -> Json:
    return {"type": "extraction.progress", "done": done, "total": len(job.windows)}


@dataclass
class _WindowModel:
    model: ServedModel
    record: RequestRecord

    async def max_in_flight(self) -> int:
        return await self.model.extractions.max_in_flight()

    async def answer(self, request: WindowRequest, group_id: str) -> Json:
        attempts = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: getattr(error, "code", None) == "overloaded"),
            stop=tenacity.stop_after_delay(_OVERLOAD_RETRY_S),
            wait=tenacity.wait_random_exponential(0.5, max=8),
            reraise=True,
        )
        # Each call needs its own request id: Serve's router spins for ever on two waiting calls that share
        # one.
        return await asyncio.create_task(
            attempts(self._answer_once, request, group_id), context=detached_context()
        )

    async def _answer_once(self, request: WindowRequest, group_id: str) -> Json:
        model, record = self.model, RequestRecord()
        with as_gramserve_errors():
            images = await model.images.read(request.turns(), "documents")
            plan = await asyncio.to_thread(
                lambda: model.planner.chat(request, request.constraint("refuse"), images)
            )
            # The scheduler shares each step among groups, so one group makes all the windows count as one
            # request.
            plan = replace(plan, requests=[replace(each, group_id=group_id) for each in plan.requests])
            reply = await model.answer(plan, record)
        self.record.add(record)
        return reply
