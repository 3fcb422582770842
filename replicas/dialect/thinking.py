"""Whether a model thinks between markers, and how much of a request's budget its thought may take."""

from dataclasses import replace

from transformers import PreTrainedTokenizerBase

from replicas.request import GenerationRequest, ThinkingRule

_GAP_AFTER = {
    ("<think>", "</think>"): "\n\n",
    ("[THINK]", "[/THINK]"): "",
    ("<seed:think>", "</seed:think>"): "",
}
"""The markers that are looked for in a template, and what their models write between thought and answer."""

_TAIL_TOKENS = 32
_SPARE_ANSWER_TOKENS = 32
_MAX_ANSWER_SHARE = 2048


class ThinkingDialect:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, markers: tuple[str, str]) -> None:
        def encoded(text: str) -> tuple[int, ...]:
            return tuple(tokenizer.encode(text, add_special_tokens=False))

        self._tokenizer = tokenizer
        self._opener, closer = markers
        gap = encoded(_GAP_AFTER.get(markers, ""))
        self._rule = ThinkingRule(encoded(self._opener), encoded(closer) + gap, gap, closer, limit=0)

    def rule(self, prompt: list[int], limit: int) -> ThinkingRule | None:
        """None if the template has closed the thought itself."""
        tail = str(self._tokenizer.decode(prompt[-_TAIL_TOKENS:])).rstrip()
        if tail.endswith(self._rule.closing_marker):
            return None
        return replace(
            self._rule, limit=limit, opening=() if tail.endswith(self._opener) else self._rule.opening
        )


def markers_in_template(tokenizer: PreTrainedTokenizerBase) -> tuple[str, str] | None:
    return next((markers for markers in _GAP_AFTER if markers[1] in str(tokenizer.chat_template)), None)


def with_room_to_answer(request: GenerationRequest, min_budget: int, context: int) -> GenerationRequest:
    """Shortens the thought so that a useful answer fits. With no room, the prompt gets an empty thought."""
    if (rule := request.thinking) is None:
        return request
    kept = max(2 * min_budget + _SPARE_ANSWER_TOKENS, min(request.max_tokens // 4, _MAX_ANSWER_SHARE))
    limit = min(rule.limit, request.max_tokens - kept - len(rule.opening) - len(rule.closing))
    if limit > 0 and len(rule.opening) <= 1:
        return replace(request, thinking=replace(rule, limit=limit))
    # The first of several tokens would not show whether the model means to think, so the prompt opens for it.
    prompt = [*request.prompt_ids, *rule.opening, *(() if limit > 0 else rule.closing)]
    return replace(
        request,
        prompt_ids=prompt,
        max_tokens=min(request.max_tokens, context - len(prompt)),
        thinking=replace(rule, limit=limit, opening=()) if limit > 0 else None,
    )
