"""The `args` of the application in cluster.yaml. Ray logs them, so they hold no secrets."""

import re
from collections import Counter
from enum import Flag, auto
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, ByteSize, ConfigDict, Field, model_validator
from ray.serve.config import AutoscalingConfig

from deployments.origins import Origin
from deployments.sizes import Size
from deployments.wire.constraint_fields import EmptySchemaRule, SchemaInPrompt
from grammar_cache.constraint import KeyOrder
from grammar_cache.model_families import ToolFormat
from grammar_cache.pool.settings import PoolSettings
from replicas.request import OnMaxTokens, OnRepetition
from replicas.settings import ON_A_CPU, ON_A_GPU, DType, EngineSettings, Quantization, StepSize

DRAIN_S = 300
"""How long requests in flight get to finish when their replica, or the server, is stopped."""


def _known_to_serve(settings: dict[str, Any]) -> dict[str, Any]:
    # Serve checks the values, but would ignore a misspelt key.
    if unknown := settings.keys() - AutoscalingConfig.model_fields.keys():
        raise ValueError(f"Unknown autoscaling settings: {', '.join(sorted(unknown))}")
    return settings


def _as_host(host: str) -> str:
    if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d+)?", host, re.ASCII):
        raise ValueError(f"{host!r} is no host, like images.example.com or 10.0.0.5:9000")
    return host.lower().removesuffix(":80").removesuffix(":443")


_Autoscaling = Annotated[dict[str, Any], AfterValidator(_known_to_serve)]
_Host = Annotated[str, AfterValidator(_as_host)]
_Name = Annotated[str, Field(min_length=1)]


class Restarts(Flag):
    """The deployments that a change to a setting restarts, because they read it. Each setting declares it."""

    NOTHING = 0
    """Serve applies the setting to running replicas."""
    INGRESS = auto()
    MODEL = auto()
    COMPILERS = auto()


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        for name, field in cls.model_fields.items():
            types = (field.annotation, *get_args(field.annotation))
            is_section = any(each in _Section.__subclasses__() for each in types)
            if not is_section and cls._restarts(name) is None:
                raise TypeError(f"Annotate {cls.__name__}.{name} with the deployments that it `Restarts`")

    @classmethod
    def _restarts(cls, name: str) -> Restarts | None:
        return next((each for each in cls.model_fields[name].metadata if isinstance(each, Restarts)), None)

    def settings_for(self, deployment: Restarts) -> dict[str, Any]:
        """The settings that restart `deployment`, as JSON. Includes nested sections, but not `models`."""
        settings = {}
        for name, value in self.model_dump(mode="json").items():
            if isinstance(section := getattr(self, name), _Section):
                if nested := section.settings_for(deployment):
                    settings[name] = nested
            elif deployment in (self._restarts(name) or Restarts.NOTHING):
                settings[name] = value
        return settings


class SamplingDefaults(_Section):
    """For requests that do not say."""

    temperature: Annotated[float | None, Restarts.INGRESS] = Field(default=None, ge=0, le=2)
    top_p: Annotated[float | None, Restarts.INGRESS] = Field(default=None, ge=0, le=1)
    top_k: Annotated[int | None, Restarts.INGRESS] = Field(default=None, ge=-1, lt=2**31)
    min_p: Annotated[float | None, Restarts.INGRESS] = Field(default=None, ge=0, le=1)
    repetition_penalty: Annotated[float | None, Restarts.INGRESS] = Field(default=None, ge=0.01, le=100)


class ModelConfig(_Section):
    id: Annotated[str, Restarts.MODEL | Restarts.INGRESS] = Field(min_length=1)
    """A hub id, a folder, or a GGUF file."""
    name: Annotated[str | None, Restarts.MODEL | Restarts.INGRESS] = Field(default=None, min_length=1)
    dtype: Annotated[DType, Restarts.MODEL | Restarts.INGRESS] = "auto"
    quantization: Annotated[Quantization, Restarts.MODEL | Restarts.INGRESS] = "auto"
    num_gpus: Annotated[float | None, Restarts.MODEL] = Field(default=None, ge=0, le=1)
    num_cpus: Annotated[float, Restarts.MODEL] = Field(default=0, ge=0)
    tensor_parallel: Annotated[int, Restarts.MODEL] = Field(default=1, ge=1)
    max_model_len: Annotated[int | None, Restarts.MODEL | Restarts.INGRESS] = Field(default=None, ge=2)
    kv_cache_bytes: Annotated[Size | None, Restarts.MODEL] = None
    max_batch_size: Annotated[int | None, Restarts.MODEL] = Field(default=None, ge=1)
    max_step_tokens: Annotated[int | None, Restarts.MODEL] = Field(default=None, ge=32)
    max_queued_requests: Annotated[int, Restarts.NOTHING] = Field(default=256, ge=1)
    step_timeout_s: Annotated[float, Restarts.MODEL] = Field(default=EngineSettings.step_timeout_s, gt=0)
    constraint_cache_bytes: Annotated[Size, Restarts.MODEL] = ByteSize(256 * 2**20)
    default_max_tokens: Annotated[int, Restarts.INGRESS] = Field(default=1024, ge=1)
    sampling: SamplingDefaults = SamplingDefaults()
    """Overrides the model's own generation_config.json."""
    on_max_tokens: Annotated[OnMaxTokens, Restarts.INGRESS] = "withhold"
    on_repetition: Annotated[OnRepetition, Restarts.INGRESS] = "close"
    key_order: Annotated[KeyOrder | None, Restarts.INGRESS] = None
    schema_in_prompt: Annotated[SchemaInPrompt, Restarts.INGRESS] = "auto"
    tool_format: Annotated[ToolFormat, Restarts.INGRESS] = "auto"
    thinking_markers: Annotated[Literal["auto"] | tuple[_Name, _Name] | None, Restarts.INGRESS] = "auto"
    max_images: Annotated[int, Restarts.INGRESS] = Field(default=8, ge=0)
    """Per request. With 0, the vision tower is not loaded."""
    max_image_pixels: Annotated[int, Restarts.INGRESS] = Field(default=2048 * 2048, ge=64 * 64)
    """A larger image is shrunk to this."""
    adapters: Annotated[dict[_Name, _Name], Restarts.NOTHING] = {}
    """Maps the name that requests put in `model` to a PEFT folder or a hub id."""
    adapter_cache_bytes: Annotated[Size, Restarts.MODEL] = ByteSize(2**30)
    autoscaling_config: Annotated[_Autoscaling, Restarts.NOTHING] = {}

    @model_validator(mode="after")
    def _ranks_share_no_gpu(self) -> Self:
        if self.tensor_parallel > 1 and self.num_gpus not in (None, 0, 1):
            raise ValueError("With `tensor_parallel`, `num_gpus` is for each rank, and must be 0 or 1")
        return self

    @property
    def served_name(self) -> str:
        """What requests put in `model`."""
        return self.name or self.id

    @property
    def deployment_name(self) -> str:
        """Has no `/` or `#`, since Serve uses the name in file names and replica ids."""
        return "model:" + self.served_name.replace("/", "--").replace("#", "--")

    @property
    def starts_at_zero(self) -> bool:
        scaling = self.autoscaling_config
        return scaling.get("min_replicas") == 0 and not scaling.get("initial_replicas")

    def adapter_bytes(self, num_gpus: float) -> int:
        """The adapter cache's size.

        On a GPU it comes out of the KV cache, so a model with no adapters gets 0.
        """
        return self.adapter_cache_bytes if self.adapters or not num_gpus else 0

    def step_size(self, num_gpus: float) -> StepSize:
        """The configured batch limits, with the device's defaults for those that are not set."""
        chosen = self.model_dump(include=set(StepSize._fields), exclude_none=True)
        return (ON_A_GPU if num_gpus else ON_A_CPU)._replace(**chosen)


class CompilersConfig(_Section):
    workers: Annotated[int, Restarts.COMPILERS] = Field(default=PoolSettings.workers, ge=1)
    timeout_s: Annotated[float, Restarts.COMPILERS] = Field(default=PoolSettings.timeout_s, gt=0)
    memory_bytes: Annotated[Size, Restarts.COMPILERS] = ByteSize(PoolSettings.memory_bytes)
    cache_bytes: Annotated[Size, Restarts.COMPILERS] = ByteSize(PoolSettings.cache_bytes)
    autoscaling_config: Annotated[_Autoscaling, Restarts.NOTHING] = {}


class IngressConfig(_Section):
    autoscaling_config: Annotated[_Autoscaling, Restarts.NOTHING] = {}


class RecoveryConfig(_Section):
    max_resumes: Annotated[int, Restarts.MODEL | Restarts.INGRESS] = Field(default=2, ge=0)
    wait_s: Annotated[float, Restarts.MODEL | Restarts.INGRESS] = Field(default=600, gt=0)


class AppConfig(_Section):
    models: list[ModelConfig] = Field(min_length=1)
    compilers: CompilersConfig = CompilersConfig()
    ingress: IngressConfig = IngressConfig()
    recovery: RecoveryConfig = RecoveryConfig()
    empty_schema: Annotated[EmptySchemaRule, Restarts.INGRESS] = "refuse"
    log_prompts: Annotated[bool, Restarts.INGRESS] = False
    image_hosts: Annotated[list[_Host], Restarts.INGRESS] = []
    """The hosts from which images and documents may be fetched."""
    allowed_origins: Annotated[list[Origin], Restarts.INGRESS] = []
    """The sites whose pages may call the server, besides those on loopback."""
    allow_no_key: Annotated[bool, Restarts.INGRESS] = False
    """Lets a server with no API key listen beyond loopback, and lets the key be empty."""

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        [(name, count)] = Counter(
            name for model in self.models for name in (model.served_name, *model.adapters)
        ).most_common(1)
        if count > 1:
            raise ValueError(f"{count} models are served as {name!r}. Give each its own `name`")
        return self
