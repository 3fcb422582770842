"""A model's entry in the config, completed from the model's own files."""

from dataclasses import dataclass, field
from typing import NamedTuple

from deployments.config import ModelConfig
from deployments.dialect.template_files import Templates
from replicas.model.checkpoints.files import model_folder

ModelIdentity = tuple[str, int]
"""What a prompt was made for: the model's source and its context."""


@dataclass(frozen=True)
class ModelSpec:
    config: ModelConfig
    source: str
    """Its id, pinned to the files that it had when the application was built. Every process reads those."""
    context: int
    """The most tokens in a prompt and its answer together."""
    vocabulary_size: int
    sampling: dict[str, float] = field(default_factory=dict)
    """Defaults for a request's fields."""
    takes_images: bool = False
    templates: Templates | None = None
    """An adapter's chat templates, which take the place of the model's."""

    @property
    def identity(self) -> ModelIdentity:
        return self.source, self.context

    def folder(self) -> str:
        return model_folder(self.source)


class AdapterSpec(NamedTuple):
    """Plain data, since Serve hands it to running ingress replicas as JSON."""

    source: str
    """Its id, pinned to the files that it had."""
    templates: Templates | None = None
    """Its own chat templates, if they are not the model's."""
    refusal: str | None = None
    """Why it is not served. The model and its other adapters still are."""
