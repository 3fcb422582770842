"""The wire format of /v1/constraints/check."""

from dataclasses import asdict

from pydantic import Field

from deployments.wire.body import Json
from deployments.wire.tools import ToolFields
from grammar_cache.compiled import Verdict

MAX_SAMPLES = 1024


class CheckRequest(ToolFields):
    samples: list[str] = Field(default=[], max_length=MAX_SAMPLES)
    """Texts to judge against the constraint."""


def check_reply(verdict: Verdict, accepted: list[bool]) -> Json:
    return {"min_budget": verdict.min_budget, "notes": list(map(asdict, verdict.notes)), "samples": accepted}
