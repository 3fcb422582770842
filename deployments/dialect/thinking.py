"""Detects from a chat template how its model thinks, and gives each request's thought its token budget."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from transformers import PreTrainedTokenizerBase

from deployments.dialect.probe import PROBE_QUESTION
from deployments.dialect.template import PROBE_ANSWER, PROBE_THOUGHT, ChatTemplate
from grammar_cache.constraint import Constraint, mentions
from grammar_cache.model_families import THINKING_MARKERS, ThinkingMarkers
from replicas.request import GenerationRequest, ThinkingRule

MarkersSetting = Literal["auto"] | tuple[str, str] | None

_USUAL_SWITCH = "enable_thinking"
_SWITCHES = (_USUAL_SWITCH, "thinking")
_EFFORTS = ("low", "medium", "high")
_TAIL_TOKENS = 32
_SPARE_ANSWER_TOKENS = 32
_MAX_ANSWER_SHARE = 2048


@dataclass(frozen=True)
class ThinkingBehaviour:
    markers: ThinkingMarkers
    empty_thought: str
    """The text of an empty thought, with its markers and the template's whitespace."""
    switch: str
    """The template's variable that turns thinking on or off."""
    by_default: bool
    """Whether the model thinks unasked. If not, the switch must be on or the prompt must open a thought."""
    efforts: frozenset[str]
    """The values of `reasoning_effort` that the template takes."""


def _probe_thinking(
    template: ChatTemplate, setting: MarkersSetting, is_one_token: Callable[[str], bool]
) -> ThinkingBehaviour | None:
    switch = next((name for name in _SWITCHES if _has_switch(template, name)), _USUAL_SWITCH)
    usual = template.probe([PROBE_QUESTION])
    on, off = (_switched(template, switch, value) for value in (True, False))
    past = template.probe_thoughts()
    markers = _markers_in(template.source, on, past) if setting == "auto" else _configured(setting)
    if markers is None:
        return None

    opening, closing = markers.opening.rstrip(), markers.closing
    if setting != "auto":
        by_default = True
    elif on != off:
        by_default = usual != off
    else:
        # The model chooses a single-token marker itself. We force a longer one, so that needs better
        # evidence.
        by_default = is_one_token(markers.opening) or opening in usual + past

    pair = rf"{re.escape(opening)}\s*{re.escape(closing)}(?P<gap>\s*)"
    switched_off = re.search(pair + r"\Z", off)
    emptied = re.search(f"{pair}(?={PROBE_ANSWER})", past.replace(PROBE_THOUGHT, ""))
    if emptied:
        markers = markers._replace(gap=emptied["gap"])
    elif switched_off and switched_off["gap"]:
        markers = markers._replace(gap=switched_off["gap"])
    found = switched_off or emptied
    by_effort = {effort: template.probe([PROBE_QUESTION], reasoning_effort=effort) for effort in _EFFORTS}
    efforts = frozenset(filter(by_effort.get, _EFFORTS) if len(set(by_effort.values())) > 1 else ())
    return ThinkingBehaviour(markers, found[0] if found else "".join(markers), switch, by_default, efforts)


def _has_switch(template: ChatTemplate, name: str) -> bool:
    return _switched(template, name, True) != _switched(template, name, False)


def _switched(template: ChatTemplate, name: str, value: bool) -> str:
    return template.probe([PROBE_QUESTION], (), **{name: value})


def _markers_in(source: str, prompt: str, past: str) -> ThinkingMarkers | None:
    """Finds the thinking markers in the template's output, or failing that in its source."""
    for known in THINKING_MARKERS:
        opening, closing = re.escape(known.opening.rstrip()), re.escape(known.closing)
        if re.search(rf"{opening}\s*{PROBE_THOUGHT}\s*{closing}", past) or re.search(
            rf"{opening}\s*\Z", prompt
        ):
            return known
    if tag := re.search(rf"<([^<>]+)>\s*{PROBE_THOUGHT}\s*</\1>", past):
        return ThinkingMarkers(f"<{tag[1]}>", f"</{tag[1]}>")
    return next((known for known in THINKING_MARKERS if _is_named_in(source, known)), None)


def _is_named_in(source: str, markers: ThinkingMarkers) -> bool:
    """Ignores a closing marker that another turn follows, like Harmony's: it closes other things too."""
    return markers.closing in source and not markers.gap.strip()


def _configured(pair: tuple[str, str] | None) -> ThinkingMarkers | None:
    if pair is None:
        return None
    same = (known for known in THINKING_MARKERS if (known.opening, known.closing) == pair)
    return next(same, ThinkingMarkers(*pair))


class ThinkingDialect:
    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, template: ChatTemplate, setting: MarkersSetting
    ) -> None:
        self._tokenizer = tokenizer
        self._behaviour = _probe_thinking(template, setting, lambda text: len(self._ids(text)) == 1)

    @property
    def markers(self) -> ThinkingMarkers | None:
        return self._behaviour.markers if self._behaviour else None

    def variables(self, given: Mapping[str, Any], effort: str | None) -> Mapping[str, Any]:
        """Adds the template's own name for `enable_thinking`, and `reasoning_effort` if it takes that."""
        if not self._behaviour:
            return given
        switch = {self._behaviour.switch: given[_USUAL_SWITCH]} if _USUAL_SWITCH in given else {}
        return {
            **switch,
            **({"reasoning_effort": effort} if effort in self._behaviour.efforts else {}),
            **given,
        }

    def rule(
        self, prompt: list[int], variables: Mapping[str, Any], answer: Constraint | None, limit: int
    ) -> ThinkingRule | None:
        """How to run the thought.

        None if thinking is off, the caller's grammar has its own thought, or the prompt ends with one.
        """
        if (behaviour := self._behaviour) is None or mentions(answer, behaviour.markers.closing):
            return None
        markers, tail = behaviour.markers, self._text(prompt[-_TAIL_TOKENS:]).rstrip()
        is_open = tail.endswith(markers.opening.rstrip())
        is_on = is_open or behaviour.by_default or variables.get(behaviour.switch)
        if not is_on or tail.endswith(markers.closing):
            return None
        opening, closing, gap = (self._ids(text) for text in (markers.opening, markers.closing, markers.gap))
        return ThinkingRule(() if is_open else opening, closing + gap, gap, markers.closing, limit)

    def with_empty_thought(self, prompt: list[int], rule: ThinkingRule) -> list[int]:
        assert self._behaviour
        if rule.opening:
            return [*prompt, *self._ids(self._behaviour.empty_thought)]
        # Tokenise the prompt's opening marker again, since its newline may merge with the next one.
        opening = self._behaviour.markers.opening.rstrip()
        size = next(size for size in range(1, _TAIL_TOKENS + 1) if opening in self._text(prompt[-size:]))
        before = self._text(prompt[-size:]).rpartition(opening)[0]
        return [*prompt[:-size], *self._ids(before + self._behaviour.empty_thought)]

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
