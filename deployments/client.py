"""A typed client for Ray jobs: messages and a pydantic model go in, and an instance comes out."""

import asyncio
from collections.abc import Coroutine, Iterable, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, TypeVar, overload

import tenacity
from pydantic import BaseModel, Field, ValidationError
from ray import serve
from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from tqdm.auto import tqdm

from deployments.errors import RETRY_STATUSES, GramserveError

Answer = TypeVar("Answer", bound=BaseModel)
T = TypeVar("T")

Messages = str | list[dict[str, Any]]
"""A chat, or the user's only words."""

Quote = Annotated[str, Field(json_schema_extra={"x-quote": True})]
"""A string that is copied, character for character, from the user's or a tool's messages."""

# From 0.5 s up to 16 s, of which half is random.
_BACKOFF = tenacity.wait_exponential(0.25, max=8) + tenacity.wait_random_exponential(0.25, max=8)


class ClosedEarlyError(Exception):
    """The answer is valid, but it is not what the model meant."""

    def __init__(self, status: str, text: str) -> None:
        super().__init__(status, text)
        self.status = status
        self.text = text

    def __str__(self) -> str:
        return f"The answer is marked {self.status}. Raise max_tokens, or pass allow_closed_early=True."


@dataclass(frozen=True)
class Assessed(Generic[Answer]):
    value: Answer
    fields: dict[str, dict[str, Any]]
    """The reply's entries, by their pointers."""


class Client:
    """Other keywords go into the chat request. With `fields=True`, answers are `Assessed`."""

    def __init__(self, model: str, app_name: str = "gramserve", patience_s: float = 600) -> None:
        """A server that is overloaded or has lost its ingress is asked again, for up to `patience_s`."""
        self._handle = serve.get_app_handle(app_name)
        self._model = model
        self._patience_s = patience_s

    @overload
    def parse(
        self, messages: Messages, kind: type[Answer], *, fields: Literal[True], **more: Any
    ) -> Assessed[Answer]: ...
    @overload
    def parse(
        self, messages: Messages, kind: type[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> Answer: ...
    def parse(self, messages: Messages, kind: type[Answer], **fields: Any) -> Any:
        return _wait_for(self.parse_async(messages, kind, **fields))

    @overload
    def map(
        self, inputs: Iterable[Messages], kind: type[Answer], *, fields: Literal[True], **more: Any
    ) -> list[Assessed[Answer] | Exception]: ...
    @overload
    def map(
        self, inputs: Iterable[Messages], kind: type[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> list[Answer | Exception]: ...
    def map(self, inputs: Iterable[Messages], kind: type[Answer], **fields: Any) -> list[Any]:
        return list(_wait_for(self.map_async(inputs, kind, **fields)))

    @overload
    async def parse_async(
        self, messages: Messages, kind: type[Answer], *, fields: Literal[True], **more: Any
    ) -> Assessed[Answer]: ...
    @overload
    async def parse_async(
        self, messages: Messages, kind: type[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> Answer: ...
    async def parse_async(
        self, messages: Messages, kind: type[Answer], *, allow_closed_early: bool = False, **fields: Any
    ) -> Any:
        """Raises `GramserveError`, `ClosedEarlyError`, or the `ValidationError` of `kind`'s own checks."""
        body = {
            "model": self._model,
            "messages": [{"role": "user", "content": messages}] if isinstance(messages, str) else messages,
            "response_format": {"type": "json_schema", "schema": kind.model_json_schema()},
            "on_max_tokens": "close",
            **fields,
        }
        choice = (await self._chat(body))["choices"][0]
        if choice["constraint_status"] != "satisfied" and not allow_closed_early:
            raise ClosedEarlyError(choice["constraint_status"], choice["message"]["content"])
        value = kind.model_validate_json(choice["message"]["content"])
        return (
            Assessed(value, {each["pointer"]: each for each in choice["fields"]})
            if "fields" in choice
            else value
        )

    @overload
    async def map_async(
        self, inputs: Iterable[Messages], kind: type[Answer], *, fields: Literal[True], **more: Any
    ) -> list[Assessed[Answer] | Exception]: ...
    @overload
    async def map_async(
        self, inputs: Iterable[Messages], kind: type[Answer], *, fields: Literal[False] = False, **more: Any
    ) -> list[Answer | Exception]: ...
    async def map_async(
        self,
        inputs: Iterable[Messages],
        kind: type[Answer],
        *,
        concurrency: int = 32,
        progress: bool = True,
        **fields: Any,
    ) -> list[Any]:
        """In the order of `inputs`. A row that fails has its error in place of its answer."""
        if concurrency < 1:
            raise ValueError("`concurrency` must be at least 1.")
        results: dict[int, Answer | Exception] = {}
        rows = enumerate(inputs)

        async def work() -> None:
            for index, messages in rows:
                try:
                    results[index] = await self.parse_async(messages, kind, **fields)
                except (GramserveError, ClosedEarlyError, ValidationError) as error:
                    results[index] = error
                bar.update()

        with tqdm(total=len(inputs) if isinstance(inputs, Sized) else None, disable=not progress) as bar:
            async with asyncio.TaskGroup() as workers:
                for _ in range(concurrency):
                    workers.create_task(work())
        return [results[index] for index in range(len(results))]

    async def _chat(self, body: dict[str, Any]) -> Any:
        retry = tenacity.retry_if_exception(_is_worth_retrying)
        stop = tenacity.stop_after_delay(self._patience_s)
        retrying = tenacity.AsyncRetrying(retry=retry, stop=stop, wait=_BACKOFF, reraise=True)
        return await retrying(self._chat_once, body)

    async def _chat_once(self, body: dict[str, Any]) -> Any:
        try:
            return await self._handle.chat.remote(body)
        except GramserveError as error:  # Ray's wrapper around it would print as a traceback
            raise GramserveError(error.status, error.message, error.code, error.param) from None
        except BackPressureError:
            raise GramserveError(429, "The ingress is overloaded.", "overloaded") from None
        except (RayActorError, ObjectLostError, DeploymentUnavailableError):
            raise GramserveError(503, "The ingress was lost.", "replica_unavailable") from None


def _is_worth_retrying(error: BaseException) -> bool:
    # A request that has already lost several replicas may be what stops them.
    if not isinstance(error, GramserveError) or error.code == "too_many_resumes":
        return False
    return error.status in RETRY_STATUSES


def _wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since the caller's may be running a loop already, as in a notebook."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        return thread.submit(asyncio.run, coroutine).result()
