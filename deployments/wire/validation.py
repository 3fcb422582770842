"""How every object on the wire is validated."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from grammar_cache.request_errors import bad_request


class WireObject(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class ModelField(WireObject):
    model: str = ""
    """Defaults to the first model in the config."""


W = TypeVar("W", bound=WireObject)

# Replacements for the Pydantic messages that mention Python classes.
_PROBLEMS = {
    "extra_forbidden": "This key is unknown here",
    "model_type": "Input should be an object",
    "dict_type": "Input should be an object",
}


def or_string(full: Any, wrap: Callable[[str], object]) -> BeforeValidator:
    """Lets a field of the list type `full` also be a string, which is read as `[wrap(string)]`."""
    return BeforeValidator(lambda given: [wrap(given)] if isinstance(given, str) else given, str | full)


def validate(kind: type[W], data: object, at: str | None = None) -> W:
    """Reads `data`, which is the body or the field `at`, or raises a 400 that names the first bad field."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and the misspelling is the better clue.
        first = min(error.errors(include_url=False), key=lambda e: e["type"] == "missing")
        param = ".".join(str(step)[:100] for step in (at, *first["loc"]) if step is not None)
        problem = _PROBLEMS.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise bad_request(f"`{param}`: {problem}.", param) from None
