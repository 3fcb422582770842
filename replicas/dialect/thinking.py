"""Whether a model thinks between markers, and how much of a request's budget its thought may take."""

from dataclasses import replace
from typing import Literal

from transformers import PreTrainedTokenizerBase

from grammar_cache.constraint import Constraint, mentions
from replicas.dialect.families import THINKING_MARKERS, ThinkingMarkers
from replicas.request import GenerationRequest, ThinkingRule

MarkersSetting = Literal["auto"] | tuple[str, str] | None

_TAIL_TOKENS = 32
_SPARE_ANSWER_TOKENS = 32
_MAX_ANSWER_SHARE = 2048


class ThinkingDialect:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, setting: MarkersSetting) -> None:
        self._tokenizer = tokenizer
        self._markers: ThinkingMarkers | None = None
        if setting == "auto":
            template = str(tokenizer.chat_template)
            self._markers = next((known for known in THINKING_MARKERS if known.closing in template), None)
        elif setting:
            same = (known for known in THINKING_MARKERS if (known.opening, known.closing) == setting)
            self._markers = next(same, ThinkingMarkers(*setting))

    def rule(self, prompt: list[int], answer: Constraint | None, limit: int) -> ThinkingRule | None:
        """None if the model does not think, the caller's grammar frames a thought, or the prompt has one."""
        if (markers := self._markers) is None or mentions(answer, markers.closing):
            return None
        tail = str(self._tokenizer.decode(prompt[-_TAIL_TOKENS:])).rstrip()
        if tail.endswith(markers.closing):
            return None
        opening, closing, gap = (
            tuple(self._tokenizer.encode(text, add_special_tokens=False)) for text in markers
        )
        is_open = tail.endswith(markers.opening)
        return ThinkingRule(() if is_open else opening, closing + gap, gap, markers.closing, limit)


def with_room_to_answer(request: GenerationRequest, min_budget: int, context: int) -> GenerationRequest:
    """Shortens the thought so that a useful answer fits. With no room, the prompt gets an empty thought."""
    if (rule := request.thinking) is None:
        return request
    kept = max(2 * min_budget + _SPARE_ANSWER_TOKENS, min(request.max_tokens // 4, _MAX_ANSWER_SHARE))
    limit = min(rule.limit, request.max_tokens - kept - len(rule.opening) - len(rule.closing))
    if limit > 0 and len(rule.opening) <= 1:
        return replace(request, thinking=replace(rule, limit=limit))
    # An opening marker of several tokens cannot be told from the first one, so it is added to the prompt.
    prompt = [*request.prompt_ids, *rule.opening, *(() if limit > 0 else rule.closing)]
    return replace(
        request,
        prompt_ids=prompt,
        max_tokens=min(request.max_tokens, context - len(prompt)),
        thinking=replace(rule, limit=limit, opening=()) if limit > 0 else None,
    )
