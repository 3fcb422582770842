"""The `args` of the application in cluster.yaml. Ray logs them, so they hold no secrets."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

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


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class SamplingDefaults(_Section):
    """For requests that do not say."""

    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1, lt=2**31)
    min_p: float | None = Field(default=None, ge=0, le=1)
    repetition_penalty: float | None = Field(default=None, ge=0.01, le=100)


class ModelConfig(_Section):
    id: str = Field(min_length=1)
    """A hub id, a folder, or a GGUF file."""
    name: str | None = Field(default=None, min_length=1)
    dtype: DType = "auto"
    quantization: Quantization = "auto"
    num_gpus: float | None = Field(default=None, ge=0, le=1)
    num_cpus: float = Field(default=0, ge=0)
    tensor_parallel: int = Field(default=1, ge=1)
    max_model_len: int | None = Field(default=None, ge=2)
    kv_cache_bytes: Size | None = None
    max_batch_size: int | None = Field(default=None, ge=1)
    max_step_tokens: int | None = Field(default=None, ge=32)
    max_queued_requests: int = Field(default=256, ge=1)
    step_timeout_s: float = Field(default=EngineSettings.step_timeout_s, gt=0)
    constraint_cache_bytes: Size = ByteSize(256 * 2**20)
    default_max_tokens: int = Field(default=1024, ge=1)
    sampling: SamplingDefaults = SamplingDefaults()
    """Overrides the model's own generation_config.json."""
    on_max_tokens: OnMaxTokens = "withhold"
    on_repetition: OnRepetition = "close"
    key_order: KeyOrder | None = None
    schema_in_prompt: SchemaInPrompt = "auto"
    tool_format: ToolFormat = "auto"
    thinking_markers: Literal["auto"] | tuple[_Name, _Name] | None = "auto"
    max_images: int = Field(default=8, ge=0)
    """Per request. With 0, the vision tower is not loaded."""
    max_image_pixels: int = Field(default=2048 * 2048, ge=64 * 64)
    """A larger image is shrunk to this."""
    adapters: dict[_Name, _Name] = {}
    """Maps the name that requests put in `model` to a PEFT folder or a hub id."""
    adapter_cache_bytes: Size = ByteSize(2**30)
    autoscaling_config: _Autoscaling = {}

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
    def rests_at_start(self) -> bool:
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
    workers: int = Field(default=PoolSettings.workers, ge=1)
    timeout_s: float = Field(default=PoolSettings.timeout_s, gt=0)
    memory_bytes: Size = ByteSize(PoolSettings.memory_bytes)
    cache_bytes: Size = ByteSize(PoolSettings.cache_bytes)
    autoscaling_config: _Autoscaling = {}


class IngressConfig(_Section):
    autoscaling_config: _Autoscaling = {}


class RecoveryConfig(_Section):
    max_resumes: int = Field(default=2, ge=0)
    wait_s: float = Field(default=600, gt=0)


class AppConfig(_Section):
    models: list[ModelConfig] = Field(min_length=1)
    compilers: CompilersConfig = CompilersConfig()
    ingress: IngressConfig = IngressConfig()
    recovery: RecoveryConfig = RecoveryConfig()
    empty_schema: EmptySchemaRule = "refuse"
    log_prompts: bool = False
    image_hosts: list[_Host] = []
    """The hosts from which images and documents may be fetched."""
    allowed_origins: list[Origin] = []
    """The sites whose pages may call the server, besides those on loopback."""
    allow_no_key: bool = False
    """Lets a server with no API key listen beyond loopback, and lets the key be empty."""

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        [(name, count)] = Counter(
            name for model in self.models for name in (model.served_name, *model.adapters)
        ).most_common(1)
        if count > 1:
            raise ValueError(f"{count} models are served as {name!r}. Give each its own `name`")
        return self
