"""What the ingress will ask of a model replica for one request."""

from dataclasses import dataclass, field, replace

from deployments.dialect.prompts import PromptTooLongError
from deployments.dialect.thinking import with_room_to_answer
from deployments.wire.completions import CompletionReply, CompletionRequest, ReadPrompt
from deployments.wire.generation import GenerationFields
from deployments.wire.message_blocks import MessageReply
from deployments.wire.reply import Reply
from grammar_cache.constraint import Constraint
from grammar_cache.request_errors import bad_request
from replicas.request import GenerationRequest, Question, ScoringRequest


@dataclass(frozen=True)
class Plan:
    """One engine request for each prompt, all under one constraint."""

    asked: GenerationFields
    """The parsed request body. Its class chooses the `Reply`, such as `ChatReply` for a `ChatRequest`."""
    requests: list[GenerationRequest]
    constraint: Constraint | None
    prompt_without_thinking: list[int] = field(default_factory=list)
    """A chat's prompt with an empty thought, in case the budget has no room for a real one."""
    prompts: list[ReadPrompt] = field(default_factory=list)
    """The prompts of a completion that echoes or scores them."""

    @property
    def generates(self) -> bool:
        return self.asked.max_tokens != 0

    def prompt_scorings(self) -> dict[int, ScoringRequest]:
        """Requests for the prompts' logprobs, by prompt index.

        All tokens after the first are scored as a label.
        """
        if not isinstance(self.asked, CompletionRequest) or (count := self.asked.prompt_alternatives) is None:
            return {}
        return {
            index: ScoringRequest.of(
                each.prompt_ids[:1],
                [Question([], [each.prompt_ids[1:]])],
                top_logprobs=count,
                priority=each.priority,
                cache_salt=each.cache_salt,
                group_id=each.group_id,
            )
            for index, each in enumerate(self.requests)
            if each.prompt_ids[1:]
        }

    def cache_warmups(self) -> list[ScoringRequest]:
        """A Messages request with `max_tokens: 0` only fills the prefix cache.

        Scoring any token does that.
        """
        if self.generates or isinstance(self.asked, CompletionRequest):
            return []
        return [
            ScoringRequest.of(
                each.prompt_ids,
                [Question([], [[0]])],
                priority=each.priority,
                cache_salt=each.cache_salt,
                images=each.images,
            )
            for each in self.requests
        ]

    def fitted(self, min_budget: int, context: int) -> "Plan":
        """Fits each thought into its budget.

        Raises if no valid answer fits, unless the caller asked to `truncate`.
        """
        requests = [
            with_room_to_answer(request, min_budget, context, self.prompt_without_thinking)
            for request in self.requests
        ]
        for request in requests if self.generates else ():
            least, param = 1 if request.on_max_tokens == "truncate" else min_budget, self.asked.limit_field
            if request.max_tokens < least:
                left = context - len(request.prompt_ids)
                shorten = f"{PromptTooLongError(len(request.prompt_ids), context, least)} Shorten it"
                remedy = f"Raise `{param}`" if least <= left else shorten
                raise bad_request(
                    f"A valid answer needs a budget of at least {min_budget} tokens, and this request has "
                    f'{request.max_tokens}. {remedy}, or set `on_max_tokens` to "truncate".',
                    param,
                    "budget_too_small",
                )
        return replace(self, requests=requests)

    def reply(self, request_id: str) -> Reply:
        reply = self.asked.reply(request_id, [len(request.prompt_ids) for request in self.requests])
        if self.prompts and isinstance(reply, CompletionReply):
            reply.start_with(self.prompts)
        if isinstance(reply, MessageReply) and self.requests[0].max_tokens < (self.asked.token_limit or 0):
            reply.context_left = self.requests[0].max_tokens
        return reply
