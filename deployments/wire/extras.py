"""Our own keys on a reply that has one answer and no list of choices."""

from deployments.wire.body import Json
from deployments.wire.generation import GenerationFields
from deployments.wire.reply import statuses, trace_entries
from replicas.events import Delta, Finish


class Extras:
    def __init__(self, request: GenerationFields) -> None:
        self._request = request
        self._trace: list[Json] = []

    def add(self, piece: Delta) -> None:
        self._trace += trace_entries(piece.trace)

    def at(self, finish: Finish) -> Json:
        extras = statuses(finish)
        if self._request.fields:
            extras["fields"] = self._request.field_writer().entries(finish.fields or ())
        if self._request.token_trace:
            extras["token_trace"] = self._trace
        return extras
