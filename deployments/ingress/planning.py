"""Fits a valid request to the model that it names: its prompts, its budget and its seed."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from deployments.dialect.message import Message
from deployments.dialect.prompts import PromptEncoder, PromptError, PromptTooLongError
from deployments.dialect.questions import QuestionEncoder
from deployments.dialect.schema_hint import with_schema_hint
from deployments.dialect.thinking import ThinkingDialect, budget_with_thought, with_room_to_answer
from deployments.ingress.images import PromptImage
from deployments.ingress.plan import Plan
from deployments.model.reading import read_chat_tokenizer
from deployments.model.spec import ModelSpec
from deployments.wire.completions import CompletionRequest, ReadPrompt
from deployments.wire.conversation import ConversationFields
from deployments.wire.decisions import DecisionRequest
from deployments.wire.generation import GenerationFields, check_spans
from deployments.wire.tokens import TokenizeText
from grammar_cache.constraint import Constraint, Schema, ToolCalls, is_one_value
from grammar_cache.request_errors import GramserveError, bad_request
from replicas.request import GenerationRequest, ScoringRequest

_SEED_BITS = 63
MAX_QUESTION_TOKENS = 65_536
MAX_COUNTED_TOKENS = 2**20
"""The limit for a prompt that is only counted, or will be truncated."""


class Planner:
    """Turns requests into `Plan`s. The methods tokenise, so call them off the event loop."""

    def __init__(self, spec: ModelSpec, image_placeholder: str = "") -> None:
        self._spec = spec
        tokenizer = read_chat_tokenizer(spec)
        self._encoder = PromptEncoder(tokenizer, spec.context, spec.config.tool_format, image_placeholder)
        self._counter = self._encoder.with_context(max(MAX_COUNTED_TOKENS, spec.context))
        self.call_format = self._encoder.tools.format
        self.tools = self._encoder.tools
        self._before_answer = tuple(
            tokenizer.encode(self.call_format.before_answer, add_special_tokens=False)
        )
        self.thinking = ThinkingDialect(tokenizer, self._encoder.template, spec.config.thinking_markers)

    def chat(
        self, request: ConversationFields, answer: Constraint | None, images: Sequence[PromptImage] = ()
    ) -> Plan:
        """`answer` is the constraint on an answer that calls no tool."""
        request = request.with_defaults(self._spec.sampling)
        constraint = request.with_calls(answer, self.call_format, self._spec.config.key_order)
        _check_fields(request, constraint)
        if request.truncate_prompt_tokens and (images or request.files()):
            param = "truncate_prompt_tokens"
            raise bad_request(
                f"`{param}` cannot be used with images or documents.", param, "unsupported_parameter"
            )
        if request.source_spans is not None and request.files():
            message = "`source_spans` cannot be used with documents, which are then the only sources."
            raise bad_request(message, "source_spans", "unsupported_parameter")
        if request.chat_end != "new_turn" and isinstance(constraint, ToolCalls) and self._before_answer:
            message = (
                "This model begins a new message to call a tool, so with tools it cannot go on from one."
            )
            raise bad_request(message, "tools", "unsupported_parameter")
        variables = self.thinking.variables(request.template_variables, request.effort)
        with _reported_as_error_in(request.turns_field):
            whole = self._prompt(request, variables, answer, [each.text for each in images])
            prompt = self._fitted(request, whole)
        if request.source_spans:
            check_spans(request.source_spans, request.passages())
        if len(prompt) < len(whole):
            request = request.truncated_to(self._encoder.decoded(prompt))

        def generation(tokens: list[int], starts_text: bool = True) -> GenerationRequest:
            return replace(
                self._generation(request, tokens, starts_text), images=tuple(each.file for each in images)
            )

        if request.chat_end != "new_turn":
            return Plan(request, [generation(prompt, starts_text=False)], constraint)
        if self._opens_answer(prompt):
            if not isinstance(constraint, ToolCalls):
                return Plan(request, [generation(prompt)], constraint)
            prompt = prompt[: -len(self._before_answer)]
        # Harmony and Cohere mark an answer's start. With tools, the model must choose between that and a
        # call.
        lead_in = () if isinstance(constraint, ToolCalls) else self._before_answer
        if (rule := self.thinking.rule(prompt, variables, answer, request.thinking_limit)) is None:
            return Plan(request, [generation([*prompt, *lead_in])], constraint)
        without_thinking = [*self.thinking.with_empty_thought(prompt, rule), *lead_in]
        rule = replace(rule, closing=rule.closing + lead_in, gap=rule.gap + lead_in)
        thinking = replace(generation(prompt), thinking=rule)
        if request.token_limit is None:
            wanted = budget_with_thought(rule, request.expected_thought, self._wanted_tokens(request))
            thinking = replace(thinking, max_tokens=min(wanted, self._spec.context - len(prompt)))
        return Plan(request, [thinking], constraint, without_thinking)

    def completion(self, request: CompletionRequest, constraint: Constraint | None) -> Plan:
        request = request.with_defaults(self._spec.sampling)
        _check_fields(request, constraint)
        with _reported_as_error_in("prompt"):
            encoder = self._encoder_for(request)
            whole = [encoder.text(each) if isinstance(each, str) else each for each in request.prompt]
            prompts = [self._fitted(request, ids) for ids in whole]
        for prompt in whole:
            self._check_token_ids(prompt, "prompt")
        if request.reads_prompt and prompts != whole:
            if request.source_spans:
                message = "`source_spans` cannot be used where a truncated prompt is echoed or scored."
                raise bad_request(message, "source_spans", "unsupported_parameter")
            request = request.model_copy(update={"prompt": prompts})
        if constraint or request.reads_prompt:
            texts = [
                each if isinstance(each, str) else self._encoder.decoded(each) for each in request.prompt
            ]
            request = request.model_copy(update={"prompt": texts})
        if request.source_spans:
            check_spans(
                request.source_spans, [each for i in range(len(whole)) for each in request.passages(i)]
            )
        for index, ids in enumerate(prompts):
            if len(ids) < len(whole[index]):
                request = request.truncated_to(self._encoder.decoded(ids), index)
        requests = [self._generation(request, ids, False, index) for index, ids in enumerate(prompts)]
        group_id = secrets.token_hex(8)
        read = [
            ReadPrompt(str(text), self._encoder.decoded(ids[:1]))
            for text, ids in zip(request.prompt, prompts, strict=True)
            if request.reads_prompt
        ]
        return Plan(
            request, [replace(each, group_id=group_id) for each in requests], constraint, prompts=read
        )

    def chat_tokens(
        self, request: ConversationFields, answer: Constraint | None, images: Sequence[PromptImage] = ()
    ) -> list[int]:
        """The prompt that `chat` would make.

        It may exceed the context, since clients count to find that out.
        """
        try:
            plan = self.chat(request, answer, images)
        except GramserveError as error:
            if error.code != "context_length_exceeded":
                raise
            variables = self.thinking.variables(request.template_variables, request.effort)
            with _reported_as_error_in(request.turns_field):
                how = self._how_to_hint(request)  # an automatic hint is dropped when the context is short
                turns = _hinted(request.turns(), request, answer, how != "auto" and how)
                texts = [each.text for each in images]
                return self._counter.chat(turns, variables, request.shown_tools(), request.chat_end, texts)
        [generation] = plan.requests
        return with_room_to_answer(generation, 1, self._spec.context, plan.prompt_without_thinking).prompt_ids

    def text_tokens(self, request: TokenizeText) -> list[int]:
        with _reported_as_error_in("prompt"):
            return self._counter.tokenized(request.prompt, request.add_special_tokens)

    def token_names(self, ids: list[int]) -> list[str]:
        return self._encoder.names(ids)

    def text_of(self, ids: list[int]) -> str:
        self._check_token_ids(ids, "tokens")
        return self._encoder.decoded(ids)

    def decision(self, request: DecisionRequest, images: Sequence[PromptImage] = ()) -> ScoringRequest:
        with _reported_as_error_in("input"):
            encoder = QuestionEncoder(
                request.turns(), partial(self._without_thought, images), self._encoder.answer
            )
        questions, tokens_left = [], MAX_QUESTION_TOKENS
        for index, each in enumerate(request.questions):
            with _reported_as_error_in(f"questions.{index}"):
                questions.append(question := encoder.question(each.query()))
                if (tokens := len(encoder.prompt_ids) + question.longest) > self._spec.context:
                    raise PromptTooLongError(tokens, self._spec.context, answer_tokens=0)
            if (tokens_left := tokens_left - len(question.token_ids) - sum(map(len, question.labels))) < 0:
                message = (
                    f"The questions and their options have more than {MAX_QUESTION_TOKENS} tokens in all."
                )
                raise bad_request(message, "questions")
        return ScoringRequest.of(
            encoder.prompt_ids,
            questions,
            priority=request.priority,
            cache_salt=request.salt,
            images=tuple(each.file for each in images),
        )

    def _without_thought(self, images: Sequence[PromptImage], messages: list[Message]) -> list[int]:
        variables = self.thinking.variables({"enable_thinking": False}, None)
        has_input = any(message.image_urls for message in messages)  # a question is also encoded alone
        prompt = self._encoder.chat(messages, variables, images=[each.text for each in images] * has_input)
        if self._opens_answer(prompt):
            return prompt
        rule = self.thinking.rule(prompt, variables, None, 0)
        return [*(self.thinking.with_empty_thought(prompt, rule) if rule else prompt), *self._before_answer]

    def _opens_answer(self, prompt: list[int]) -> bool:
        """Whether the prompt ends with the answer marker, as Command R7B's template for chats without tools
        does.
        """
        return bool(marker := self._before_answer) and tuple(prompt[-len(marker) :]) == marker

    def _prompt(
        self,
        request: ConversationFields,
        variables: Mapping[str, Any],
        answer: Constraint | None,
        images: list[str],
    ) -> list[int]:
        """The prompt with its schema hint, before any truncation."""
        messages, tools = request.turns(), request.shown_tools()

        def encode(turns: list[Message]) -> list[int]:
            return self._encoder_for(request).chat(turns, variables, tools, request.chat_end, images)

        def room_after(prompt: list[int]) -> int:
            return self._spec.context - len(self._fitted(request, prompt))

        how = self._how_to_hint(request)
        hinted = _hinted(messages, request, answer, how)
        if how != "auto" or not isinstance(answer, Schema):
            return encode(hinted)
        # Keep an automatic hint only if the answer keeps its whole budget, or three quarters of its room.
        with suppress(PromptTooLongError):
            room = room_after(prompt := encode(hinted))
            if room >= self._wanted_tokens(request):
                return prompt
            if room >= max(request.min_tokens, 0.75 * room_after(encode(messages))):
                return prompt
        return encode(messages)

    def _how_to_hint(self, request: ConversationFields) -> bool | Literal["auto"]:
        asked = request.schema_in_prompt
        return self._spec.config.schema_in_prompt if asked is None else asked

    def _encoder_for(self, request: GenerationFields) -> PromptEncoder:
        return self._counter if request.truncate_prompt_tokens else self._encoder

    def _fitted(self, request: GenerationFields, prompt: list[int]) -> list[int]:
        kept, context = request.truncate_prompt_tokens or len(prompt), self._spec.context
        if kept == -1 or (request.truncate_prompt_tokens and min(kept, len(prompt)) >= context):
            kept = context - min(self._wanted_tokens(request), context // 2)
        return self._encoder.token_ids(prompt[-kept:])

    def _wanted_tokens(self, request: GenerationFields) -> int:
        return request.token_limit or max(self._spec.config.default_max_tokens, request.min_tokens)

    def _generation(
        self, request: GenerationFields, prompt: list[int], starts_text: bool, index: int = 0
    ) -> GenerationRequest:
        sampling = request.sampling
        self._check_token_ids(sampling.logit_bias, "logit_bias")
        self._check_token_ids(request.stop_token_ids, "stop_token_ids")
        max_tokens = min(self._wanted_tokens(request), self._spec.context - len(prompt))
        if request.min_tokens > max_tokens:
            raise bad_request(
                f"`min_tokens` is more than the {max_tokens} that the answer may have.", "min_tokens"
            )
        return GenerationRequest(
            prompt_ids=prompt,
            max_tokens=max_tokens,
            seed=secrets.randbits(_SEED_BITS) if request.seed is None else request.seed % 2**_SEED_BITS,
            sampling=sampling,
            n=request.n,
            on_max_tokens=request.on_max_tokens or self._spec.config.on_max_tokens,
            on_repetition=request.on_repetition or self._spec.config.on_repetition,
            min_tokens=request.min_tokens,
            stop=request.stop_strings,
            stop_token_ids=frozenset(request.stop_token_ids),
            top_logprobs=request.logprob_alternatives,
            starts_text=starts_text,
            priority=request.priority,
            cache_salt=request.salt,
            wants_fields=request.fields,
            wants_trace=request.token_trace,
            quotable=tuple(each.text for each in request.source_passages(index) if each.is_quotable),
        )

    def _check_token_ids(self, ids: Iterable[int], param: str) -> None:
        size = self._spec.vocabulary_size
        if not all(0 <= token_id < size for token_id in ids):
            raise bad_request(f"`{param}` has a token id outside the model's range, 0 to {size - 1}.", param)


def _hinted(
    turns: list[Message], request: ConversationFields, answer: Constraint | None, how: bool | Literal["auto"]
) -> list[Message]:
    if not isinstance(answer, Schema):
        return turns
    return with_schema_hint(turns, answer.text, request.schema_description, how, request.chat_end)


def _check_fields(request: GenerationFields, constraint: Constraint | None) -> None:
    has_fields = isinstance(constraint, Schema | ToolCalls) or is_one_value(constraint)
    if request.fields and not has_fields and (constraint or not request.has_tools):
        message = (
            "`fields` needs a JSON Schema, tools, a regex or a choice. Free text and grammars have no fields."
        )
        raise bad_request(message, "fields", "unsupported_parameter")


@contextmanager
def _reported_as_error_in(param: str) -> Iterator[None]:
    try:
        yield
    except PromptTooLongError as error:
        raise bad_request(str(error), param, "context_length_exceeded") from None
    except PromptError as error:
        raise bad_request(str(error), param) from None
