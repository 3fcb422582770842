"""From a chat or a text to the token ids of a prompt."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import render_jinja_template

from replicas.dialect.call_ids import as_call_id
from replicas.dialect.families import ToolFormat
from replicas.dialect.message import Function, Message
from replicas.dialect.tools import ToolDialect

# A template's variables travel as keyword arguments through these functions, and must not become theirs.
_ARGUMENT_NAMES = {
    "messages",
    *inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters,
    *inspect.signature(render_jinja_template).parameters,
}

_SLICE_CHARACTERS = 16_384
# Cutting a text splits at most one word or control token, which costs fewer extra tokens than this.
_TOKENS_PER_CUT = 32


class PromptError(Exception):
    """The caller's input makes no prompt for this model."""


class PromptTooLongError(PromptError):
    def __init__(self, context: int) -> None:
        super().__init__(
            f"The prompt leaves no room for an answer in the model's context of {context} tokens."
        )


class PromptEncoder:
    """Makes prompts that leave room for an answer. Its methods block, and may run in several threads."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, context: int, tool_format: ToolFormat = "auto"
    ) -> None:
        self._tokenizer = tokenizer
        self._context = context
        self._reserved_names = _ARGUMENT_NAMES | set(tokenizer.special_tokens_map)
        self._added_tokens = [token for token in tokenizer.get_added_vocab() if not token.isspace()]
        # The first call clears any truncation that the tokenizer was saved with, and must not race.
        tokenizer.encode("")
        self.tools = ToolDialect.of(self._rendered_or_empty, tool_format)

    def chat(
        self, messages: list[Message], variables: Mapping[str, Any], tools: Sequence[Function] = ()
    ) -> list[int]:
        """Only the template writes control tokens: one typed in a message or a variable stays text."""
        if reserved := sorted(self._reserved_names.intersection(variables)):
            raise PromptError(f"`{reserved[0]}` is reserved, and cannot be set in `chat_template_kwargs`.")
        inputs = _template_inputs(*self.tools.adapted(messages, list(tools))) | dict(variables)
        self._check_keys(inputs)
        self._refuse_if_far_too_long(self._apply_template(inputs, tokenize=False))
        return self.token_ids(self._apply_template(inputs, tokenize=True))

    def text(self, text: str) -> list[int]:
        """The caller is the template here, so a control token in `text` is that token."""
        self._refuse_if_far_too_long(text)
        return self.token_ids(self._tokenizer.encode(text, verbose=False))

    def token_ids(self, ids: list[int]) -> list[int]:
        if not ids:
            raise PromptError("The prompt is empty.")
        if len(ids) >= self._context:
            raise PromptTooLongError(self._context)
        return ids

    def _rendered_or_empty(self, messages: list[Message], tools: list[Function]) -> str:
        with suppress(PromptError):
            return str(self._apply_template(_template_inputs(messages, tools), tokenize=False))
        return ""

    def _apply_template(self, inputs: Mapping[str, Any], tokenize: bool) -> Any:
        if not self._tokenizer.chat_template:
            raise PromptError("This model has no chat template. Use /v1/completions.")
        try:
            return self._tokenizer.apply_chat_template(
                add_generation_prompt=True,
                tokenize=tokenize,
                sanitize_control_tokens=tokenize,
                return_dict=False,
                tokenizer_kwargs={"verbose": False},
                **inputs,
            )
        except Exception as error:  # A template is a program, and the caller's values can break it anywhere.
            raise PromptError(f"The model's chat template refused this chat: {error!s:.500}") from error

    def _check_keys(self, inputs: Mapping[str, Any]) -> None:
        # transformers keeps control tokens as text in values, but not in keys.
        keys = "\n".join(_keys_in(inputs))
        if typed := next((token for token in self._added_tokens if token in keys), None):
            raise PromptError(
                f"A key in a tool, a call or `chat_template_kwargs` holds the control token {typed}."
            )

    def _refuse_if_far_too_long(self, text: str) -> None:
        """Counts a long text slice by slice, so that refusing it costs no more than one context's worth."""
        at_least = 0
        for end in range(_SLICE_CHARACTERS, len(text), _SLICE_CHARACTERS):
            piece = text[end - _SLICE_CHARACTERS : end]
            at_least += len(self._tokenizer.encode(piece, verbose=False)) - _TOKENS_PER_CUT
            if at_least >= self._context:
                raise PromptTooLongError(self._context)


def _template_inputs(messages: list[Message], tools: list[Function]) -> dict[str, Any]:
    """transformers leaves out each key whose value is None."""
    conversation = [
        {
            "role": message.role,
            "content": message.content,
            "name": message.name,
            "reasoning_content": message.reasoning,
            "tool_calls": [
                {
                    "id": as_call_id(call.id),
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in message.calls
            ]
            or None,
            "tool_call_id": None if message.call_id is None else as_call_id(message.call_id),
        }
        for message in messages
    ]
    functions = [{"type": "function", "function": asdict(tool)} for tool in tools]
    return {"conversation": conversation, "tools": functions or None}


def _keys_in(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys_in(item)
