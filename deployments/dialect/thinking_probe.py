"""Reads from a chat template whether its model thinks, when, and between which markers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from deployments.dialect.probe import PROBE_QUESTION
from deployments.dialect.template import PROBE_ANSWER, PROBE_THOUGHT, ChatTemplate
from grammar_cache.model_families import THINKING_MARKERS, ThinkingMarkers

MarkersSetting = Literal["auto"] | tuple[str, str] | None

USUAL_SWITCH = "enable_thinking"
_SWITCHES = (USUAL_SWITCH, "thinking")
_EFFORTS = ("low", "medium", "high")


@dataclass(frozen=True)
class ThinkingHabits:
    markers: ThinkingMarkers
    empty_thought: str
    """The text of an empty thought, with its markers and the template's whitespace."""
    switch: str
    """The template's variable that turns thinking on or off."""
    by_default: bool
    """Whether the model thinks unasked. If not, the switch must be on or the prompt must open a thought."""
    efforts: frozenset[str]
    """The values of `reasoning_effort` that the template takes."""


def probe_thinking(
    template: ChatTemplate, setting: MarkersSetting, is_one_token: Callable[[str], bool]
) -> ThinkingHabits | None:
    switch = next((name for name in _SWITCHES if _has_switch(template, name)), USUAL_SWITCH)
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
    return ThinkingHabits(markers, found[0] if found else "".join(markers), switch, by_default, efforts)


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
    """Ignores a closing marker that is followed by another turn, as Harmony's is: it closes other things too.
    """
    return markers.closing in source and not markers.gap.strip()


def _configured(pair: tuple[str, str] | None) -> ThinkingMarkers | None:
    if pair is None:
        return None
    same = (known for known in THINKING_MARKERS if (known.opening, known.closing) == pair)
    return next(same, ThinkingMarkers(*pair))
