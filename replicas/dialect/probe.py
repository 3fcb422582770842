"""Has a chat template write a call, to see which family's format that is."""

from grammar_cache.constraint import CallFormat
from replicas.dialect.families import CALL_FORMATS
from replicas.dialect.message import Call, Function, Message

PROBE_TOOL = Function("probe_tool", "probe_description", {"type": "object", "properties": {}})
PROBE_CHAT = [
    Message("user", "Hello"),
    Message("assistant", "", calls=(Call("probecall", PROBE_TOOL.name, {"probe_key": 1}),)),
    Message("tool", "Done", call_id="probecall"),
]


def family_that_writes(rendered_probe: str) -> str | None:
    return next((name for name, each in CALL_FORMATS.items() if _holds_call(rendered_probe, each)), None)


def _holds_call(written: str, call_format: CallFormat) -> bool:
    # Templates differ in their whitespace, and some write the call's id between the two.
    start, rest = call_format.openings[0] + PROBE_TOOL.name, call_format.before_arguments + '{"probe_key"'
    return all("".join(piece.split()) in "".join(written.split()) for piece in (start, rest))
