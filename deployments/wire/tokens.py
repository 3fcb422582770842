"""The wire formats of /tokenize and /detokenize, which are vLLM's."""

from typing import Literal, Self

from deployments.wire.body import as_json_object
from deployments.wire.chat import ChatRequest
from deployments.wire.stray_fields import refuse_stray_fields
from deployments.wire.validation import ModelField, validate


class TokenizeText(ModelField):
    prompt: str
    add_special_tokens: bool = True
    return_token_strs: bool = False


class TokenizeChat(ChatRequest):
    """A whole chat request, since its tools, its schema and its thinking all shape the prompt."""

    add_special_tokens: Literal[False] = False
    """Must be false, since the chat template adds the special tokens."""
    return_token_strs: bool = False


def parse_tokenize(body: object) -> TokenizeText | TokenizeChat:
    fields = as_json_object(body)
    if fields.get("messages") is not None:
        return TokenizeChat.parse(fields)
    refuse_stray_fields(fields, TokenizeText.model_fields)
    return validate(TokenizeText, fields)


class DetokenizeRequest(ModelField):
    tokens: list[int]

    @classmethod
    def parse(cls, body: object) -> Self:
        return validate(cls, as_json_object(body))
