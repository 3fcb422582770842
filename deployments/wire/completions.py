"""The wire format of /v1/completions."""

from collections import Counter
from typing import Annotated, Self

from pydantic import Field, PlainValidator, model_validator

from deployments.errors import bad_request
from deployments.wire.body import Json
from deployments.wire.choices import ChoicesReply, Piece
from deployments.wire.generation import MAX_CHOICES, MAX_TOP_LOGPROBS, GenerationFields
from replicas.events import TokenLogprob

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

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        if len(self.prompt) * self.n > MAX_CHOICES:
            raise bad_request(f"The number of prompts times `n` must be at most {MAX_CHOICES}.", "prompt")
        if self.schema_in_prompt is True:
            message = "`schema_in_prompt` is for chats: a completion's prompt is never changed."
            raise bad_request(message, "schema_in_prompt", "unsupported_parameter")
        return self

    @property
    def logprob_alternatives(self) -> int | None:
        return self.logprobs

    def reply(self, request_id: str, prompt_lengths: list[int]) -> "CompletionReply":
        return CompletionReply(self, request_id, prompt_lengths)


class CompletionReply(ChoicesReply):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, request: CompletionRequest, request_id: str, prompt_lengths: list[int]) -> None:
        super().__init__(request, request_id, prompt_lengths)
        self._text_offsets: Counter[int] = Counter()

    def _whole_fields(self, index: int, piece: Piece) -> Json:
        return {"text": piece.text}

    _chunk_fields = _whole_fields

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


def _name(token: TokenLogprob) -> str:
    # These names are keys, so parts of different characters must not all become U+FFFD.
    return token.token.decode(errors="backslashreplace")


def _characters_begun(utf8: bytes) -> int:
    return sum(byte & 0xC0 != 0x80 for byte in utf8)
