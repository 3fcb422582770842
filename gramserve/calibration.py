"""Turns a field's confidence into the probability that it is right, and says whether it needs review.

The file is a stable format. docs/reference/evaluation.md describes it, and the tests have each version.
"""

import json
from math import exp, log
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from gramserve.batch.answers import Answer
from gramserve.batch.labeller import Labeller
from gramserve.batch.prompt import Example, Prompt
from gramserve.batch.shapes import field_of, name_of, steps_of
from gramserve.errors import CalibrationError
from gramserve.transport.servers import Json

VERSION = 1

_CONFIDENCE_EPSILON = 1e-4
"""Confidences are clamped this far from 0 and 1, which keeps their log odds finite."""


def field_name(entry: Json) -> str:
    return name_of(field_of(steps_of(entry["pointer"])))


def features_of(entry: Json) -> dict[str, float]:
    """The regression's features. Each comes twice: shared by all fields, and for this field alone."""
    confidence = min(max(entry["confidence"], _CONFIDENCE_EPSILON), 1 - _CONFIDENCE_EPSILON)
    signals = {
        "constant": 1.0,
        "log odds": log(confidence / (1 - confidence)) / 2,
        "has source": float("source" in entry),
        "is absent": float(entry.get("absent", False)),
    }
    return signals | {f"{name} of {field_name(entry)}": value for name, value in signals.items()}


def probability_of(entry: Json, weights: dict[str, float]) -> float:
    return 1 / (1 + exp(-sum(weights.get(name, 0) * value for name, value in features_of(entry).items())))


class Calibration(BaseModel, frozen=True):
    format: Literal["gramserve-calibration"] = "gramserve-calibration"
    version: int = VERSION
    made_for: Json
    """The model, the schema, the prompt and the settings that the labelled rows were answered with."""
    columns: list[str]
    """The prompt's columns."""
    labelled_fields: list[str]
    max_error: float
    level: float
    threshold: float
    """A labelled field with at least this probability needs no review."""
    weights: dict[str, float]

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored["version"] > VERSION:
                raise CalibrationError(
                    f"{path} has version {stored['version']}, which a later gramserve wrote."
                )
            return cls.model_validate(stored)
        except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError):
            raise CalibrationError(f"{path} is no calibration. `gramserve eval --save` writes one.") from None

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self.model_dump(), indent=2) + "\n")

    @property
    def labeller(self) -> Labeller:
        """A labeller with the prompt and the settings that the calibration was fitted under."""
        made_for = self.made_for
        examples = [Example(*each) for each in made_for["--examples"] or ()]
        prompt = Prompt(made_for["prompt"], self.columns, made_for["--system"], examples)
        return Labeller(made_for["schema"], prompt, made_for["--temperature"])

    def check(self, settings: Json) -> None:
        """Raises if a setting differs. A schema's key order counts, since the model writes keys in it."""
        for name in (name for name in settings if name in self.made_for):
            if json.dumps(settings[name]) != json.dumps(stored := self.made_for[name]):
                raise CalibrationError(
                    f"The calibration was made for another {name.removeprefix('--')}: {_shown(stored)}, "
                    f"not {_shown(settings[name])}. Run `gramserve eval` again with these settings."
                )

    def applied_to(self, answer: Answer) -> Answer:
        """Adds `probability` and `review` to each field.

        The error bound covers only complete answers and fields that had labels, so all others need review.
        """
        fields = []
        for entry in answer.fields or ():
            probability = probability_of(entry, self.weights)
            is_covered = answer.outcome == "answered" and field_name(entry) in self.labelled_fields
            needs_review = not is_covered or probability < self.threshold
            fields.append(entry | {"probability": probability, "review": needs_review})
        return answer._replace(fields=answer.fields and fields)


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:79]}…"
