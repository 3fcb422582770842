"""What a caller has been sent of one choice, which is all that another replica needs to go on with it."""

from dataclasses import dataclass, field

from grammar_cache.compiled import Intervention
from replicas.events import Event, Finish, Thinking


@dataclass
class Delivered:
    thought: list[int] = field(default_factory=list)
    thought_is_closed: bool = False
    answer: list[int] = field(default_factory=list)
    intervention: Intervention | None = None
    is_finished: bool = False

    def add(self, event: Event) -> None:
        if isinstance(event, Finish):
            self.is_finished = True
        elif isinstance(event, Thinking):
            self.thought += event.token_ids
            self.thought_is_closed = event.closes
        else:
            self.answer += event.token_ids
            self.intervention = event.intervention
