"""Detects a model's call format: from a call that its template renders, or else from weaker evidence."""

from collections.abc import Callable, Container

from deployments.dialect.call_text import after_name, before_name, written_arguments
from deployments.dialect.message import Call, Function, Message
from grammar_cache.constraint import CallFormat
from grammar_cache.model_families import FAMILIES

PROBE_QUESTION = Message("user", "probe_question")
PROBE_TOOL = Function("probe_tool", "probe_description", {"type": "object", "properties": {}})
_ARGUMENTS = {"probe_key": 1}
PROBE_CHAT = [
    PROBE_QUESTION,
    Message("assistant", "", calls=(Call("probecall", PROBE_TOOL.name, _ARGUMENTS),)),
    Message("tool", "Done", call_id="probecall"),
]


def family_that_writes(rendered_probe: str) -> str | None:
    """The family whose call format appears in the rendered probe chat.

    Exact matches are tried first, since some families differ only in whitespace. Whitespace is then ignored,
    since it varies among the templates of one family.
    """
    answer = rendered_probe.rpartition(PROBE_QUESTION.content)[2]  # a list of tools may look like calls
    for spelled in (str, _without_whitespace):
        for name, call_format in _formats_possible_in(rendered_probe).items():
            if _holds_call(answer, call_format, spelled):
                return name
    return None


def family_taught_by(prompt: str) -> str | None:
    """The family of a template that cannot render a call, but shows the model an example of one."""

    def bare(text: str) -> str:
        return _without_whitespace(text.replace('"', ""))

    for name, each in _formats_possible_in(prompt).items():
        _, opened, rest = bare(prompt).partition(bare(each.openings[0]))
        if each.triggers and opened and bare(each.before_arguments) and bare(each.before_arguments) in rest:
            return name
    return None


def family_with_tokens(added_tokens: Container[str]) -> str | None:
    """The family whose call markers are all added tokens. For templates that only list the tools."""
    marked = {name: family.call_markers for name, family in FAMILIES.items() if family.call_markers}
    return next((name for name, markers in marked.items() if all(m in added_tokens for m in markers)), None)


def _formats_possible_in(rendered: str) -> dict[str, CallFormat]:
    return {name: family.calls for name, family in FAMILIES.items() if family.template_marker in rendered}


def _holds_call(written: str, call_format: CallFormat, spelled: Callable[[str], str]) -> bool:
    # Match the name and the arguments separately, since some templates write the call's id between them.
    arguments = written_arguments(call_format, _ARGUMENTS)
    starts = [opening + before_name(call_format, 0) + PROBE_TOOL.name for opening in call_format.openings]
    rests = [after_name(call_format, way, 0) + arguments for way in call_format.after_name]
    return all(any(spelled(piece) in spelled(written) for piece in ways) for ways in (starts, rests))


def _without_whitespace(text: str) -> str:
    return "".join(text.split())
