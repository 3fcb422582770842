"""Fits a valid request to the model that it names: its prompts, its budget and its seed."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from transformers import AutoTokenizer

from deployments.errors import bad_request
from deployments.model_files import model_folder
from deployments.model_spec import ModelSpec
from deployments.wire.chat import ChatReply, ChatRequest
from deployments.wire.completions import CompletionReply, CompletionRequest
from deployments.wire.generation import GenerationFields
from deployments.wire.reply import Reply
from grammar_cache.constraint import Constraint, Schema
from replicas.dialect.prompts import PromptEncoder, PromptError, PromptTooLongError
from replicas.dialect.schema_hint import with_schema_hint
from replicas.request import GenerationRequest

_SEED_BITS = 63


@dataclass(frozen=True)
class Plan:
    """What to ask of a model replica, and the reply that its events go into."""

    requests: list[GenerationRequest]
    constraint: Constraint | None
    reply: Reply

    def require_budget(self, min_budget: int, context: int) -> None:
        """Refuses a request in which no valid answer fits, unless the caller has asked for it to be cut."""
        for request in self.requests:
            if request.max_tokens < min_budget and request.on_max_tokens != "truncate":
                left = context - len(request.prompt_ids)
                remedy = (
                    "Raise `max_tokens`"
                    if min_budget <= left
                    else f"The prompt leaves only {left} of the model's context: shorten it"
                )
                raise bad_request(
                    f"A valid answer needs a budget of at least {min_budget} tokens, and this request has "
                    f'{request.max_tokens}. {remedy}, or set `on_max_tokens` to "truncate".',
                    "max_tokens",
                    "budget_too_small",
                )


class Planner:
    """Its methods tokenise, so they belong off the event loop."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        tokenizer = AutoTokenizer.from_pretrained(model_folder(spec.config.id))
        self._encoder = PromptEncoder(tokenizer, spec.context)

    def chat(self, request: ChatRequest, constraint: Constraint | None) -> Plan:
        messages = [message.for_template() for message in request.messages]
        if isinstance(constraint, Schema):
            asked = request.schema_in_prompt
            when = self._spec.config.schema_in_prompt if asked is None else asked
            messages = with_schema_hint(messages, constraint.text, when)
        with _blaming("messages"):
            prompt = self._encoder.chat(messages, request.chat_template_kwargs)
        reply = ChatReply(request, [prompt])
        return Plan([self._generation(request, reply.id, prompt, starts_text=True)], constraint, reply)

    def completion(self, request: CompletionRequest, constraint: Constraint | None) -> Plan:
        with _blaming("prompt"):
            prompts = [
                self._encoder.text(prompt) if isinstance(prompt, str) else self._encoder.token_ids(prompt)
                for prompt in request.prompt
            ]
        for prompt in prompts:
            self._check_token_ids(prompt, "prompt")
        reply = CompletionReply(request, prompts)
        # A constrained answer is a value of its own. Read as a continuation it could start with a space.
        starts_text = constraint is not None
        requests = [
            self._generation(request, f"{reply.id}-{i}", prompt, starts_text)
            for i, prompt in enumerate(prompts)
        ]
        return Plan(requests, constraint, reply)

    def _generation(
        self, request: GenerationFields, request_id: str, prompt: list[int], starts_text: bool
    ) -> GenerationRequest:
        sampling = request.sampling
        self._check_token_ids(sampling.logit_bias, "logit_bias")
        wanted = request.token_limit or max(self._spec.config.default_max_tokens, request.min_tokens)
        max_tokens = min(wanted, self._spec.context - len(prompt))
        if request.min_tokens > max_tokens:
            raise bad_request(
                f"`min_tokens` is more than the {max_tokens} that the answer may have.", "min_tokens"
            )
        return GenerationRequest(
            id=request_id,
            prompt_ids=prompt,
            max_tokens=max_tokens,
            seed=secrets.randbits(_SEED_BITS) if request.seed is None else request.seed % 2**_SEED_BITS,
            sampling=sampling,
            n=request.n,
            on_max_tokens=request.on_max_tokens or self._spec.config.on_max_tokens,
            min_tokens=request.min_tokens,
            stop=tuple(request.stop),
            top_logprobs=request.logprob_alternatives,
            starts_text=starts_text,
        )

    def _check_token_ids(self, ids: Iterable[int], param: str) -> None:
        size = self._spec.vocabulary_size
        if not all(0 <= token_id < size for token_id in ids):
            raise bad_request(f"`{param}` has a token id outside the model's range, 0 to {size - 1}.", param)


@contextmanager
def _blaming(param: str) -> Iterator[None]:
    try:
        yield
    except PromptTooLongError as error:
        raise bad_request(str(error), param, "context_length_exceeded") from None
    except PromptError as error:
        raise bad_request(str(error), param) from None
