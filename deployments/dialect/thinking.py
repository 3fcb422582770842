"""Whether a request gets a thought, and how much of its budget the thought may take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from transformers import PreTrainedTokenizerBase

from deployments.dialect.template import ChatTemplate
from deployments.dialect.thinking_probe import USUAL_SWITCH, MarkersSetting, probe_thinking
from grammar_cache.constraint import Constraint, mentions
from grammar_cache.model_families import ThinkingMarkers
from replicas.request import GenerationRequest, ThinkingRule

_TAIL_TOKENS = 32
_SPARE_ANSWER_TOKENS = 32
_MAX_ANSWER_SHARE = 2048


class ThinkingDialect:
    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, template: ChatTemplate, setting: MarkersSetting
    ) -> None:
        self._tokenizer = tokenizer
        self._habits = probe_thinking(template, setting, lambda text: len(self._ids(text)) == 1)

    @property
    def markers(self) -> ThinkingMarkers | None:
        return self._habits.markers if self._habits else None

    def variables(self, given: Mapping[str, Any], effort: str | None) -> Mapping[str, Any]:
        """Adds the template's own name for `enable_thinking`, and `reasoning_effort` if it takes that."""
        if not self._habits:
            return given
        switch = {self._habits.switch: given[USUAL_SWITCH]} if USUAL_SWITCH in given else {}
        return {**switch, **({"reasoning_effort": effort} if effort in self._habits.efforts else {}), **given}

    def rule(
        self, prompt: list[int], variables: Mapping[str, Any], answer: Constraint | None, limit: int
    ) -> ThinkingRule | None:
        """How to run the thought.

        None if thinking is off, the caller's grammar has its own thought, or the prompt ends with one.
        """
        if (habits := self._habits) is None or mentions(answer, habits.markers.closing):
            return None
        markers, tail = habits.markers, self._text(prompt[-_TAIL_TOKENS:]).rstrip()
        is_open = tail.endswith(markers.opening.rstrip())
        is_on = is_open or habits.by_default or variables.get(habits.switch)
        if not is_on or tail.endswith(markers.closing):
            return None
        opening, closing, gap = (self._ids(text) for text in (markers.opening, markers.closing, markers.gap))
        return ThinkingRule(() if is_open else opening, closing + gap, gap, markers.closing, limit)

    def with_empty_thought(self, prompt: list[int], rule: ThinkingRule) -> list[int]:
        assert self._habits
        if rule.opening:
            return [*prompt, *self._ids(self._habits.empty_thought)]
        # Tokenise the prompt's opening marker again, since its newline may merge with the next one.
        opening = self._habits.markers.opening.rstrip()
        size = next(size for size in range(1, _TAIL_TOKENS + 1) if opening in self._text(prompt[-size:]))
        before = self._text(prompt[-size:]).rpartition(opening)[0]
        return [*prompt[:-size], *self._ids(before + self._habits.empty_thought)]

    def _ids(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False))

    def _text(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids))


def budget_with_thought(rule: ThinkingRule, thought: int, answer: int) -> int:
    """A `max_tokens` under which `with_room_to_answer` lets a thought and an answer have those lengths."""
    spent = thought + len(rule.opening) + len(rule.closing) if thought else 0
    return spent + max(answer, min(spent // 3 + 1, _MAX_ANSWER_SHARE))


def with_room_to_answer(
    request: GenerationRequest, min_budget: int, context: int, prompt_without_thinking: list[int]
) -> GenerationRequest:
    """Shortens the thought so that a useful answer fits. With no room, the prompt gets an empty thought."""
    if (rule := request.thinking) is None:
        return request
    kept = max(2 * min_budget + _SPARE_ANSWER_TOKENS, min(request.max_tokens // 4, _MAX_ANSWER_SHARE))
    limit = min(rule.limit, request.max_tokens - kept - len(rule.opening) - len(rule.closing))
    if limit > 0 and len(rule.opening) <= 1:
        return replace(request, thinking=replace(rule, limit=limit))
    # The first sampled token cannot identify a multi-token opening marker, so put the marker in the prompt.
    prompt = [*request.prompt_ids, *rule.opening] if limit > 0 else prompt_without_thinking
    return replace(
        request,
        prompt_ids=prompt,
        max_tokens=min(request.max_tokens, context - len(prompt)),
        thinking=replace(rule, limit=limit, opening=()) if limit > 0 else None,
        thought_is_cut=limit <= 0 < rule.limit,
    )
