"""The ingress deployment. Its public methods are the handle's, and the HTTP routes call the same ones."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, TypeVar

from ray.serve.handle import DeploymentHandle

from deployments.compilers.client import CompilersClient
from deployments.config import AppConfig
from deployments.ingress.attachments import Attachments
from deployments.ingress.extracting import extraction_events
from deployments.ingress.failures import as_gramserve_errors
from deployments.ingress.images import PromptImage
from deployments.ingress.plan import Plan
from deployments.ingress.request_log import RequestRecord, logged
from deployments.ingress.served_model import ServedModel
from deployments.model.client import ModelClient
from deployments.model.spec import ModelSpec
from deployments.observability.logs import silence_client_errors
from deployments.observability.metrics import Metrics
from deployments.serve_compat.transport import set_up_grpc
from deployments.status import deployments_down, wait_to_take_over
from deployments.wire.body import Json
from deployments.wire.chat import ChatRequest
from deployments.wire.check import CheckRequest
from deployments.wire.completions import CompletionRequest
from deployments.wire.constraint_fields import ConstrainedRequest
from deployments.wire.conversation import ConversationFields
from deployments.wire.decisions import DecisionRequest
from deployments.wire.documents import DocumentFields
from deployments.wire.extraction import ExtractionRequest, PageRequest, file_of
from deployments.wire.messages import MessagesRequest
from deployments.wire.responses import ResponseRequest
from deployments.wire.tokens import DetokenizeRequest, TokenizeText, parse_tokenize
from deployments.wire.validation import ModelField
from grammar_cache.constraint import Constraint
from grammar_cache.request_errors import GramserveError, bad_request

_Generating = type[ChatRequest | CompletionRequest | ResponseRequest | MessagesRequest]
_Named = TypeVar("_Named", bound=ModelField)
_Attaching = TypeVar("_Attaching", bound=DocumentFields)


class Ingress:
    """Every method raises `GramserveError`, and nothing else."""

    def __init__(
        self,
        specs: list[ModelSpec],
        replicas: list[DeploymentHandle[Any]],
        compilers: DeploymentHandle[Any],
        config: AppConfig,
        batch_sizes: list[int],
    ) -> None:
        set_up_grpc()
        silence_client_errors()
        self._metrics = Metrics()
        self._bases = {
            spec.config.served_name: ServedModel(
                spec,
                ModelClient(handle, spec.identity, config.recovery, self._metrics),
                CompilersClient(compilers, spec.source, config.recovery),
                config.image_hosts,
                batch_size,
            )
            for spec, handle, batch_size in zip(specs, replicas, batch_sizes, strict=True)
        }
        self._models = dict(self._bases)
        self._attachments = Attachments(config.image_hosts)
        self._empty_schema = config.empty_schema
        self._log_prompts = config.log_prompts
        self._allowed_origins = config.allowed_origins
        self._in_flight = InFlightRequests()
        self._started = int(time.time())
        self._deployments = [handle.deployment_name for handle in (compilers, *replicas)]
        # Serve stops the old ingress once this returns. Wait, so that /health stays up while a new model
        # starts.
        wait_to_take_over(self._deployments)

    async def reconfigure(self, adapters: dict[str, dict[str, dict[str, Any]]]) -> None:
        """Serve calls this at the start, and whenever the config's adapters change.

        The outer key is the model.
        """
        models = dict(self._bases)
        for base in self._bases.values():
            models |= await asyncio.to_thread(base.with_adapters, adapters.get(base.name, {}))
        self._models = models

    async def chat(self, body: object) -> Json:
        return await self._answer("chat", ChatRequest, body)

    def chat_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream("chat_stream", ChatRequest, body)

    async def complete(self, body: object) -> Json:
        return await self._answer("complete", CompletionRequest, body)

    def complete_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream("complete_stream", CompletionRequest, body)

    async def respond(self, body: object) -> Json:
        return await self._answer("respond", ResponseRequest, body)

    def respond_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream("respond_stream", ResponseRequest, body)

    async def message(self, body: object) -> Json:
        return await self._answer("message", MessagesRequest, body)

    def message_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream("message_stream", MessagesRequest, body)

    async def extract(self, body: object) -> Json:
        async with aclosing(self._extract("extract", body)) as events:
            async for event in events:
                reply = event
        return {key: value for key, value in reply.items() if key != "type"}

    def extract_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._extract("extract_stream", body)

    async def draw_page(self, body: object) -> Json:
        with self._serving("draw_page"):
            request = await asyncio.to_thread(PageRequest.parse, body)
            return await self._attachments.draw(file_of(request.document), request.page)

    async def decide(self, body: object) -> Json:
        with self._serving("decide") as record:
            model, request = self._route(await asyncio.to_thread(DecisionRequest.parse, body), record)
            request, images = await self._attached(model, request, "input")
            scoring = await asyncio.to_thread(model.planner.decision, request, images)
            await asyncio.to_thread(self._note_prompts, record, model, [scoring.prompt_ids])
            return await model.decide(request, scoring, record)

    async def check(self, body: object) -> Json:
        with self._serving("check") as record:
            model, constraint, samples = await asyncio.to_thread(self._prepare_check, body, record)
            return await model.check(constraint, samples)

    async def count_tokens(self, body: object) -> Json:
        with self._serving("count_tokens") as record:
            model, request = self._route(await asyncio.to_thread(MessagesRequest.parse, body), record)
            return {"input_tokens": len(await self._chat_tokens(model, request))}

    async def tokenize(self, body: object) -> Json:
        with self._serving("tokenize") as record:
            request = await asyncio.to_thread(parse_tokenize, body)
            model = self._model(request.model, record)
            model.check_is_served()
            if isinstance(request, TokenizeText):
                ids = await asyncio.to_thread(model.planner.text_tokens, request)
            else:
                ids = await self._chat_tokens(model, request)
            names = (
                await asyncio.to_thread(model.planner.token_names, ids) if request.return_token_strs else None
            )
            return {
                "count": len(ids),
                "max_model_len": model.spec.context,
                "tokens": ids,
                "token_strs": names,
            }

    async def detokenize(self, body: object) -> Json:
        with self._serving("detokenize") as record:
            request = await asyncio.to_thread(DetokenizeRequest.parse, body)
            planner = self._model(request.model, record).planner
            return {"prompt": await asyncio.to_thread(planner.text_of, request.tokens)}

    async def models(self) -> Json:
        return {"object": "list", "data": list(map(self._card, self._models.values()))}

    async def model(self, name: str) -> Json:
        return self._card(self._model(name, RequestRecord()))

    async def health(self) -> Json:
        with as_gramserve_errors(), self._in_flight.counted():
            if down := await deployments_down(self._deployments):
                raise GramserveError(503, f"No replica is running for: {', '.join(down)}.", "not_ready")
        return {"status": "ok"}

    async def drain(self) -> None:
        """Refuses all new requests, and returns once this replica has answered those in flight."""
        await self._in_flight.drain()

    @contextmanager
    def _serving(self, method: str) -> Iterator[RequestRecord]:
        with logged(method, self._metrics) as record, as_gramserve_errors(), self._in_flight.counted():
            yield record

    async def _answer(self, method: str, kind: _Generating, body: object) -> Json:
        with self._serving(method) as record:
            model, plan = await self._plan(kind, body, record)
            return await model.answer(plan, record)

    async def _stream(self, method: str, kind: _Generating, body: object) -> AsyncGenerator[Json, None]:
        with self._serving(method) as record:
            model, plan = await self._plan(kind, body, record)
            async with aclosing(model.stream(plan, record)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def _extract(self, method: str, body: object) -> AsyncGenerator[Json, None]:
        with self._serving(method) as record:
            model, request = self._route(await asyncio.to_thread(ExtractionRequest.parse, body), record)
            schema = await asyncio.to_thread(request.constraint)
            await model.check(schema, [])
            read = await self._attachments.read(
                files := request.files(), model.spec.takes_images, "documents"
            )
            documents = [read[file] for file in files]
            async with aclosing(extraction_events(model, request, schema, documents, record)) as events:
                async for event in events:
                    yield event

    async def _attached(
        self, model: ServedModel, request: _Attaching, param: str
    ) -> tuple[_Attaching, list[PromptImage]]:
        """Reads the request's documents and images.

        Building the turns parses every past call, so it uses a thread.
        """
        turns = await asyncio.to_thread(request.given_turns)
        if files := [file for turn in turns for file in turn.files]:
            request = request.with_documents(
                await self._attachments.read(files, model.spec.takes_images, param)
            )
            turns = await asyncio.to_thread(request.turns)
        return request, await model.images.read(turns, param)

    async def _plan(self, kind: _Generating, body: object, record: RequestRecord) -> tuple[ServedModel, Plan]:
        """Parses the body, and builds the engine requests and their constraint.

        Without files or images, both run in one `to_thread` call, since a call costs as much as the planning.
        """

        def begun() -> tuple[ServedModel, Plan | ConversationFields]:
            model, request = self._route(kind.parse(body), record)
            if isinstance(request, ConversationFields) and any(
                turn.files or turn.image_urls for turn in request.given_turns()
            ):
                return model, request
            return model, self._planned(model, request, [], record)

        model, found = await asyncio.to_thread(begun)
        if isinstance(found, Plan):
            return model, found
        request, images = await self._attached(model, found, found.turns_field)
        return model, await asyncio.to_thread(self._planned, model, request, images, record)

    def _planned(
        self,
        model: ServedModel,
        request: ConversationFields | CompletionRequest,
        images: list[PromptImage],
        record: RequestRecord,
    ) -> Plan:
        constraint = self._constraint(model, request)
        if isinstance(request, ConversationFields):
            plan = model.planner.chat(request, constraint, images)
        else:
            plan = model.planner.completion(request, constraint)
        self._note_prompts(record, model, [each.prompt_ids for each in plan.requests])
        return plan

    def _prepare_check(
        self, body: object, record: RequestRecord
    ) -> tuple[ServedModel, Constraint, list[str]]:
        model, request = self._route(CheckRequest.parse(body), record)
        answer = self._constraint(model, request)
        constraint = request.with_calls(answer, model.planner.call_format, model.spec.config.key_order)
        if constraint is None:
            raise bad_request("The request has no constraint to check.")
        return model, constraint, request.samples

    async def _chat_tokens(self, model: ServedModel, request: ConversationFields) -> list[int]:
        request, images = await self._attached(model, request, request.turns_field)
        return await asyncio.to_thread(
            lambda: model.planner.chat_tokens(request, self._constraint(model, request), images)
        )

    def _constraint(self, model: ServedModel, request: ConstrainedRequest) -> Constraint | None:
        return request.constraint(self._empty_schema, model.spec.config.key_order)

    def _note_prompts(self, record: RequestRecord, model: ServedModel, prompts: list[list[int]]) -> None:
        record.prompts = prompts
        if self._log_prompts:
            record.prompt_texts = list(map(model.planner.text_of, prompts))

    def _card(self, model: ServedModel) -> Json:
        base = model.spec.config.served_name
        return {
            "id": model.name,
            "object": "model",
            "created": self._started,
            "owned_by": "gramserve",
            "parent": None if base == model.name else base,
            "max_model_len": model.spec.context,
            "max_images": model.spec.config.max_images if model.spec.takes_images else 0,
            "dialect": model.dialect,
            **model.weights,
        }

    def _route(self, request: _Named, record: RequestRecord) -> tuple[ServedModel, _Named]:
        """Finds the request's model, and fills in `model` if the request left it out."""
        model = self._model(request.model, record)
        model.check_is_served()
        return model, request.model_copy(update={"model": record.model})

    def _model(self, name: str, record: RequestRecord) -> ServedModel:
        name = name or next(iter(self._models))
        if name not in self._models:
            message = f"There is no model {name!r:.200}. The models are: {', '.join(self._models)}."
            raise GramserveError(404, message, "model_not_found", "model")
        record.model = name
        return self._models[name]


class InFlightRequests:
    """Counts the requests inside an ingress replica, so that it can stop without losing one."""

    def __init__(self) -> None:
        self._is_draining = False
        self._count = 0

    @contextmanager
    def counted(self) -> Iterator[None]:
        if self._is_draining:
            raise GramserveError(503, "The server is stopping.", "stopping")
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1

    async def drain(self) -> None:
        """Refuses new requests, and returns once those in flight are answered."""
        self._is_draining = True
        while self._count:
            await asyncio.sleep(0.1)
