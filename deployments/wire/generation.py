"""The fields that chat and completion requests share: how to sample, and when to stop."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, ConfigDict, Field, PrivateAttr

from deployments.sources.field_writer import FieldWriter
from deployments.sources.narrowing import within_kept_text, within_spans
from deployments.sources.passages import Passage
from deployments.wire.constraint_fields import ConstrainedRequest
from deployments.wire.reply import Reply
from deployments.wire.sharing import SharingFields
from deployments.wire.validation import WireObject, or_string
from grammar_cache.request_errors import bad_request
from replicas.request import OnMaxTokens, OnRepetition, Sampling

MAX_CHOICES = 32
MAX_TOP_LOGPROBS = 20
MAX_SPANS = 4096

_Penalty = Annotated[float, Field(ge=-2, le=2)]
_TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
StopStrings = Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=16)]


def _not_zero(count: int) -> int:
    if not count:
        raise ValueError("Input should be at least 1, or -1")
    return count


def _not_padded(asks_for_padding: bool) -> bool:
    if asks_for_padding:
        raise ValueError("Chunks are not padded to hide their sizes")
    return asks_for_padding


class StreamOptions(WireObject):
    include_usage: bool = False
    """Send `usage` in a chunk of its own, rather than on the last choice's."""
    include_obfuscation: Annotated[bool, AfterValidator(_not_padded)] = False


class SourceSpan(WireObject):
    model_config = ConfigDict(extra="forbid")

    message: int = Field(ge=0)
    """The index of a message, an input item or a prompt."""
    start: int = Field(ge=0)
    end: int = Field(ge=0)
    """`start` and `end` count code points, as a source does."""


def check_spans(spans: Sequence[SourceSpan], passages: Sequence[Passage]) -> None:
    lengths = {each.message: each.offset + len(each.text) for each in passages if not each.page}
    for index, span in enumerate(spans):
        param = f"source_spans.{index}"
        if span.message not in lengths:
            raise bad_request(f"`{param}`: There is no message {span.message} to take sources from.", param)
        if not span.start <= span.end <= (length := lengths[span.message]):
            message = f"`{param}`: It must run forwards, and end within the message's {length} characters."
            raise bad_request(message, param)


class GenerationFields(ConstrainedRequest, SharingFields):
    limit_field: ClassVar[str] = "max_tokens"

    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    max_output_tokens: int | None = Field(default=None, ge=1)
    on_max_tokens: OnMaxTokens | None = None
    """What happens to a constrained answer that runs out of tokens. The model's config has the default."""
    on_repetition: OnRepetition | None = None
    """Whether a JSON string or array that loops is closed. The model's config has the default."""
    min_tokens: int = Field(default=0, ge=0)
    stop: Annotated[StopStrings, or_string(StopStrings, str)] = Field(default=[])
    stop_token_ids: list[int] = Field(default=[], max_length=256)
    truncate_prompt_tokens: Annotated[int, Field(ge=-1), AfterValidator(_not_zero)] | None = None
    """Keep only this many of the prompt's last tokens.

    -1 leaves the answer its budget, up to half the context.
    """
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    temperature: float = Field(default=1.0, ge=0, le=2)
    top_p: float = Field(default=1.0, ge=0, le=1)
    top_k: int = Field(default=0, ge=-1, lt=2**31)
    """0 and -1 keep every token."""
    min_p: float = Field(default=0.0, ge=0, le=1)
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    repetition_penalty: float = Field(default=1.0, ge=0.01, le=100)
    logit_bias: dict[_TokenId, Annotated[float, Field(ge=-100, le=100)]] = Field(default={})
    fields: bool = False
    """Say how far each value of the answer can be trusted."""
    source_spans: list[SourceSpan] | None = Field(default=None, max_length=MAX_SPANS)
    """The only parts of the messages that a quote or a source may come from."""
    token_trace: bool = False
    """Say how and when each token came to be written."""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    _truncated_passages: dict[int, list[Passage]] = PrivateAttr(default={})
    """For each prompt that was truncated, what is left of its passages."""

    @property
    def finds_sources(self) -> bool:
        return bool(self.fields)

    @property
    @abstractmethod
    def logprob_alternatives(self) -> int | None:
        """How many alternatives to report for each token. None reports no logprobs."""

    @abstractmethod
    def reply(self, request_id: str, prompt_lengths: list[int]) -> Reply: ...

    @abstractmethod
    def passages(self, prompt: int = 0) -> list[Passage]:
        """The texts of the request's messages or, in a completion, of the prompt with that index."""

    @abstractmethod
    def whole_text(self, prompt: int = 0) -> str | None:
        """All the text that the model is given, or None if the prompt is not only text."""

    def source_passages(self, prompt: int = 0) -> list[Passage]:
        """The parts of `passages` that a quote or a source may come from."""
        passages = (
            self._truncated_passages[prompt] if prompt in self._truncated_passages else self.passages(prompt)
        )
        if self.source_spans is None:
            return passages
        return within_spans(passages, ((span.message, span.start, span.end) for span in self.source_spans))

    def truncated_to(self, kept: str, prompt: int = 0) -> Self:
        """A copy whose passages are narrowed to `kept`, the text that truncation left in the prompt."""
        request = self.model_copy()
        request._truncated_passages = self._truncated_passages | {
            prompt: within_kept_text(self.passages(prompt), kept)
        }
        return request

    def field_writer(self, prompt: int = 0) -> FieldWriter:
        return FieldWriter(self.source_passages(prompt), self.whole_text(prompt))

    def with_defaults(self, defaults: Mapping[str, float]) -> Self:
        return self.model_copy(update={k: v for k, v in defaults.items() if k not in self.model_fields_set})

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return tuple(self.stop)

    @property
    def token_limit(self) -> int | None:
        limits = self.max_tokens, self.max_completion_tokens, self.max_output_tokens
        return min(filter(None, limits), default=None)

    @property
    def sampling(self) -> Sampling:
        return Sampling(
            temperature=self.temperature if self.top_p else 0.0,
            top_p=self.top_p or 1.0,
            top_k=self.top_k if self.top_k > 0 else None,
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            logit_bias={int(token): bias for token, bias in self.logit_bias.items()},
        )
