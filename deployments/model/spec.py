"""A model's entry in the config, completed from the model's own files."""

from dataclasses import dataclass, field
from typing import NamedTuple

from deployments.config import ModelConfig
from deployments.dialect.template_files import Templates
from replicas.model.checkpoints.files import model_folder

ModelIdentity = tuple[str, int]
"""The model's source and context length. A prompt is valid only for the identity that it was made for."""


@dataclass(frozen=True)
class ModelSpec:
    config: ModelConfig
    source: str
    """The model's id, pinned to its revision when the application was built, so all processes read the same
    files.
    """
    context: int
    """The most tokens in a prompt and its answer together."""
    vocabulary_size: int
    sampling: dict[str, float] = field(default_factory=dict)
    """Defaults for a request's sampling fields."""
    takes_images: bool = False
    templates: Templates | None = None
    """An adapter's chat templates, which take the place of the model's."""

    @property
    def identity(self) -> ModelIdentity:
        return self.source, self.context

    def folder(self) -> str:
        return model_folder(self.source)


class AdapterSpec(NamedTuple):
    """An adapter's config entry, completed.

    Plain data, since Serve hands it to running ingress replicas as JSON.
    """

    source: str
    """The adapter's id, pinned to its revision."""
    templates: Templates | None = None
    """The adapter's chat templates, if they differ from the model's."""
    refusal: str | None = None
    """Why the adapter is not served, if it is not. The model and its other adapters are unaffected."""
