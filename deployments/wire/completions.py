"""The wire format of /v1/completions."""

from collections import Counter
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

from pydantic import Field, PlainValidator, model_validator

from deployments.sources.passages import Passage
from deployments.wire.body import Json
from deployments.wire.choices import ChoicesReply, Piece
from deployments.wire.generation import MAX_CHOICES, MAX_TOP_LOGPROBS, GenerationFields
from grammar_cache.request_errors import bad_request
from replicas.events import GivenLogprob, TokenLogprob

Prompt = str | list[int]


def _as_prompts(value: object) -> list[Prompt]:
    prompts = [value] if _is_prompt(value) else value
    if not isinstance(prompts, list) or not all(map(_is_prompt, prompts)):
        raise ValueError("Input should be a string, a list of token ids, or a list of those")
    return prompts


def _is_prompt(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(type(item) is int for item in value))


class CompletionRequest(GenerationFields):
    prompt: Annotated[list[Prompt], PlainValidator(_as_prompts, json_schema_input_type=Prompt | list[Prompt])]
    logprobs: int | None = Field(default=None, ge=0, le=MAX_TOP_LOGPROBS)
    max_tokens: int | None = Field(default=None, ge=0)
    """0 only scores the prompt, or echoes it."""
    echo: bool = False
    prompt_logprobs: int | None = Field(default=None, ge=0, le=MAX_TOP_LOGPROBS)

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        if len(self.prompt) * self.n > MAX_CHOICES:
            raise bad_request(f"The number of prompts times `n` must be at most {MAX_CHOICES}.", "prompt")
        if self.schema_in_prompt is True:
            message = "`schema_in_prompt` is for chats: a completion's prompt is never changed."
            raise bad_request(message, "schema_in_prompt", "unsupported_parameter")
        if self.max_tokens == 0 and not self.reads_prompt:
            raise bad_request("`max_tokens` may be 0 only with `echo` or `prompt_logprobs`.", "max_tokens")
        return self

    @property
    def reads_prompt(self) -> bool:
        return self.echo or self.prompt_logprobs is not None

    @property
    def prompt_alternatives(self) -> int | None:
        """How many alternatives to find for each token of the prompt. None if it is not scored."""
        counts = (self.prompt_logprobs, self.logprobs if self.echo else None)
        return max((count for count in counts if count is not None), default=None)

    def passages(self, prompt: int = 0) -> list[Passage]:
        return [Passage(prompt, "user", text)] if isinstance(text := self.prompt[prompt], str) else []

    def whole_text(self, prompt: int = 0) -> str | None:
        return text if isinstance(text := self.prompt[prompt], str) else None

    @property
    def logprob_alternatives(self) -> int | None:
        return self.logprobs

    def reply(self, request_id: str, prompt_lengths: list[int]) -> "CompletionReply":
        return CompletionReply(self, request_id, prompt_lengths)


class ReadPrompt(NamedTuple):
    text: str
    first_token: str
    scored: tuple[GivenLogprob, ...] = ()
    """The logprob of each token but the first, which has none."""


class CompletionReply(ChoicesReply):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, request: CompletionRequest, request_id: str, prompt_lengths: list[int]) -> None:
        super().__init__(request, request_id, prompt_lengths)
        self._asked = request
        self._text_offsets: Counter[int] = Counter()
        self._unsent_prompts: dict[int, ReadPrompt] = {}

    def start_with(self, prompts: list[ReadPrompt]) -> None:
        self._unsent_prompts = {index: prompts[index // self._asked.n] for index in range(self._choice_count)}

    def _whole_fields(self, index: int, piece: Piece) -> Json:
        return {"text": piece.text}

    _chunk_fields = _whole_fields

    def _choice(self, index: int, piece: Piece, fields: Json) -> Json:
        asked, prompt = self._asked, self._unsent_prompts.pop(index, None)
        echoed = self._echoed_logprobs(index, prompt) if prompt and asked.echo else {}
        choice = super()._choice(index, piece, fields)
        if prompt and asked.echo:
            choice["text"] = prompt.text + choice["text"]
            choice["logprobs"] = choice["logprobs"] and {
                k: echoed[k] + v for k, v in choice["logprobs"].items()
            }
        if prompt and asked.prompt_logprobs is not None:
            choice["prompt_logprobs"] = [
                None,
                *(_by_id(each, asked.prompt_logprobs) for each in prompt.scored),
            ]
        return choice

    def _echoed_logprobs(self, index: int, prompt: ReadPrompt) -> Json:
        tokens = [
            replace(each, alternatives=each.alternatives[: self._asked.logprobs]) for each in prompt.scored
        ]
        # Count back from the end, since the first token may be one that the tokenizer added.
        self._text_offsets[index] = len(prompt.text) - sum(_characters_begun(each.token) for each in tokens)
        first: Json = {
            "tokens": prompt.first_token,
            "token_logprobs": None,
            "top_logprobs": None,
            "text_offset": 0,
        }
        echoed = {key: [first[key], *values] for key, values in self._logprobs(index, [*tokens]).items()}
        return echoed | {"text_offset": [max(offset, 0) for offset in echoed["text_offset"]]}

    def _logprobs(self, index: int, tokens: list[TokenLogprob]) -> Json:
        offsets = []
        for token in tokens:
            offsets.append(self._text_offsets[index])
            self._text_offsets[index] += _characters_begun(token.token)
        return {
            "tokens": [_name(token) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [{_name(t): t.logprob for t in (*token.alternatives, token)} for token in tokens],
            "text_offset": offsets,
        }


def _by_id(token: GivenLogprob, alternatives: int) -> Json:
    """One entry of `prompt_logprobs`, in vLLM's format: the prompt's own token comes first."""
    listed = (each for each in (token, *token.alternatives[:alternatives]) if isinstance(each, GivenLogprob))
    return {
        str(t.token_id): {"logprob": t.logprob, "rank": t.rank, "decoded_token": _name(t)} for t in listed
    }


def _name(token: TokenLogprob) -> str:
    # The names are dict keys, so different partial UTF-8 sequences must not all become U+FFFD.
    return token.token.decode(errors="backslashreplace")


def _characters_begun(utf8: bytes) -> int:
    return sum(byte & 0xC0 != 0x80 for byte in utf8)
