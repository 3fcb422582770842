"""One model as the ingress sees it: its replicas, and the pool's verdicts on constraints for it."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from typing import TypeVar

from deployments.compilers.client import CompilersClient
from deployments.ingress.images import ImageReader
from deployments.ingress.plan import Plan
from deployments.ingress.planning import Planner
from deployments.ingress.request_log import RequestRecord
from deployments.ingress.window_limiter import WindowLimiter
from deployments.model.client import ModelClient
from deployments.model.spec import AdapterSpec, ModelSpec
from deployments.serve_compat import request_id
from deployments.wire.body import Json
from deployments.wire.check import check_reply
from deployments.wire.decisions import DecisionRequest
from grammar_cache.compiled import Verdict
from grammar_cache.constraint import Constraint, Keyed, Schema
from grammar_cache.single_flight import SingleFlightCache
from replicas.adapters.files import UNSUPPORTED
from replicas.errors import InputError
from replicas.events import Event, Finish
from replicas.request import ScoringRequest

logger = logging.getLogger("ray.serve")

T = TypeVar("T")

_VERDICT_CACHE_BYTES = 4 * 2**20
_BYTES_PER_ENTRY = 512


class ServedModel:
    def __init__(
        self,
        spec: ModelSpec,
        replicas: ModelClient,
        compilers: CompilersClient,
        image_hosts: Collection[str],
        batch_size: int,
    ) -> None:
        self.spec = spec
        self.name = spec.config.served_name
        self.images = ImageReader(spec, image_hosts)
        self.planner = Planner(spec, self.images.placeholder)
        self.extractions = WindowLimiter(spec.config.deployment_name, batch_size)
        self._sources = [spec.source]
        self._planners: dict[str, Planner] = {}
        self._refusal: str | None = None
        self._replicas = replicas
        self._compilers = compilers
        self._verdicts = SingleFlightCache[Verdict](
            _VERDICT_CACHE_BYTES, size_of=lambda verdict: _BYTES_PER_ENTRY + len(repr(verdict))
        )
        self._log_dialect()

    def with_adapters(self, adapters: dict[str, Json]) -> dict[str, "ServedModel"]:
        """A `ServedModel` for each `AdapterSpec`.

        Adapters with equal templates share a planner, which is slow to make.
        """
        planners, models = {repr(None): self.planner}, {}
        for name, fields in adapters.items():
            adapter = AdapterSpec(**fields)
            if (key := repr(adapter.templates)) not in planners:
                planners[key] = self._planners.get(key) or Planner(
                    replace(self.spec, templates=adapter.templates), self.images.placeholder
                )
            models[name] = adapted = copy(self)
            adapted.name, adapted.planner, adapted._refusal = name, planners[key], adapter.refusal
            adapted._sources = [*self._sources, adapter.source]
            adapted._replicas = self._replicas.with_adapter(adapter.source)
        self._planners = planners
        return models

    def check_is_served(self) -> None:
        if self._refusal:
            raise InputError(self._refusal, UNSUPPORTED)

    @property
    def dialect(self) -> Json:
        """The detected dialect, under the config keys that can override it."""
        markers = self.planner.thinking.markers
        pair = [markers.opening, markers.closing] if markers else None
        return {"tool_format": self.planner.tools.name, "thinking_markers": pair}

    @property
    def weights(self) -> Json:
        """Tells these weights from others of the same name. An adapter's revision follows the base's."""
        config = self.spec.config
        return {
            "revision": "+".join(source.rpartition("@")[2] for source in self._sources if "@" in source)
            or None,
            "quantization": "none" if config.quantization == "auto" else config.quantization,
            "dtype": config.dtype,
        }

    async def check(self, constraint: Constraint, samples: list[str]) -> Json:
        verdict = await self._vet(keyed := self._compilers.keyed(constraint))
        return check_reply(verdict, await self._compilers.judge(keyed, samples) if samples else [])

    async def is_valid(self, schema: Schema, text: str) -> bool:
        return await self._compilers.validate(self._compilers.keyed(schema), text)

    async def decide(self, request: DecisionRequest, scoring: ScoringRequest, record: RequestRecord) -> Json:
        tokens = len(scoring.prompt_ids) + sum(len(question.token_ids) for question in scoring.questions)
        record.note(events := await self._replicas.generate([scoring], None))
        return request.reply(events, tokens)

    async def answer(self, plan: Plan, record: RequestRecord) -> Json:
        keyed = self._compilers.keyed(plan.constraint) if plan.constraint else None
        plan = await self._prepared(plan, keyed, record)
        events = await (
            self._replicas.generate(plan.requests, keyed) if plan.generates else self._no_tokens(plan)
        )
        record.note(events)
        return await _formatted(plan, plan.reply(request_id()).whole, events)

    async def stream(self, plan: Plan, record: RequestRecord) -> AsyncGenerator[Json, None]:
        """Yields nothing until the model has started, so that an early failure can set the HTTP status."""
        keyed = self._compilers.keyed(plan.constraint) if plan.constraint else None
        plan = await self._prepared(plan, keyed, record)
        reply = plan.reply(request_id())
        if not plan.generates:
            for chunk in reply.chunks(await self._no_tokens(plan)):
                yield chunk
            return
        async with aclosing(self._replicas.stream(plan.requests, keyed)) as batches:
            async for events in batches:
                record.note(events)
                for chunk in await _formatted(plan, reply.chunks, events):
                    yield chunk

    async def _prepared(self, plan: Plan, keyed: Keyed | None, record: RequestRecord) -> Plan:
        """Compiles the constraint, fits the plan to its least budget, and scores the prompts if asked.

        The compile comes before any model call, so that a slow one never holds one of the model's slots.
        """
        min_budget = (await self._vet(keyed)).min_budget if keyed else 1
        plan = plan.fitted(min_budget, self.spec.context)
        record.prompts = [each.prompt_ids for each in plan.requests]
        if not (scorings := plan.prompt_scorings()):
            return plan
        prompts, indices = list(plan.prompts), list(scorings)
        for event in await self._replicas.generate([*scorings.values()], None):
            if isinstance(event, Finish):
                prompts[indices[event.choice]] = prompts[indices[event.choice]]._replace(
                    scored=event.scores[0]
                )
        return replace(plan, prompts=prompts)

    async def _no_tokens(self, plan: Plan) -> list[Event]:
        if not (cache_warmups := plan.cache_warmups()):
            return [
                Finish(choice, "length", None, 0, 0) for choice in range(len(plan.requests) * plan.asked.n)
            ]
        finishes = (
            each for each in await self._replicas.generate([*cache_warmups], None) if isinstance(each, Finish)
        )
        return [replace(each, reason="length", is_withheld=True) for each in finishes]

    async def _vet(self, keyed: Keyed) -> Verdict:
        return await self._verdicts.get(keyed.key, lambda: self._compilers.vet(keyed))

    def _log_dialect(self) -> None:
        name = self.name
        logger.info("%s has the dialect %s.", name, json.dumps(self.dialect, ensure_ascii=False))
        if self.planner.tools.is_fallback:
            logger.warning(
                "The chat template of %s knows tools, but its call format is not one of ours. The model is "
                "taught the generic format, and may choose its calls less well. Set `tool_format` to choose.",
                name,
            )


async def _formatted(plan: Plan, format_events: Callable[[list[Event]], T], events: list[Event]) -> T:
    """Formats events, in a thread if sources are wanted: indexing the text would block the event loop."""
    if plan.asked.finds_sources and any(isinstance(event, Finish) for event in events):
        return await asyncio.to_thread(format_events, events)
    return format_events(events)
