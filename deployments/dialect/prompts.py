"""From a chat or a text to the token ids of a prompt."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from operator import add
from typing import Any, Self

from transformers import PreTrainedTokenizerBase

from deployments.dialect.control_tokens import ControlTokens
from deployments.dialect.message import ChatEnd, Function, Message
from deployments.dialect.template import ChatTemplate, TemplateError
from deployments.dialect.tools import ToolDialect
from deployments.dialect.turns import no_system_turn, one_system_turn
from grammar_cache.model_families import ToolFormat

_Form = tuple[list[Message], list[Function]]

_SLICE_CHARACTERS = 16_384
# Cutting a text splits at most one word or control token, which costs fewer extra tokens than this.
_TOKENS_PER_CUT = 32
_SECRET = secrets.token_hex(8)
_TAG = re.compile(rf"_{_SECRET}_\d+_")


class PromptError(Exception):
    """The caller's input cannot be turned into a prompt for this model."""


class PromptTooLongError(PromptError):
    def __init__(self, tokens: int, context: int, answer_tokens: int = 1, is_exact: bool = True) -> None:
        """Keep this wording: LiteLLM, LangChain and Claude Code recognise an overflow by it, and read its
        numbers.
        """
        super().__init__(
            f"The prompt is too long: {'' if is_exact else 'at least '}{tokens} tokens > "
            f"{context - answer_tokens} maximum. The model's context of {context} must also hold the answer."
        )


class TracedChat:
    """Finds what a template leaves out of a prompt.

    Templates trim, quote and cut a text, so we cannot search for the text itself. Each gets a unique tag.
    """

    def __init__(self, messages: Sequence[Message], tools: Sequence[Function]) -> None:
        self._tagged: dict[str, str] = {}
        self.messages = [self._message(message) for message in messages]
        self.tools = [
            replace(tool, description=self._tag(tool.description, f"the tool {tool.name}")) for tool in tools
        ]

    def first_missing(self, prompt: str) -> str | None:
        """Names a message, a call or a tool that `prompt` lacks."""
        found = set(_TAG.findall(prompt))
        return next((what for tag, what in self._tagged.items() if tag not in found), None)

    def _message(self, message: Message) -> Message:
        text = message.content
        if text.strip():
            text = self._tag(text, f"the {message.role} message that starts {message.text[:40]!r}")
        calls = (replace(c, name=self._tag(c.name, f"a call of {c.name:.128}")) for c in message.calls)
        return replace(message, content=text, calls=tuple(calls))

    def _tag(self, text: str, what: str) -> str:
        """Appends the tag, since templates strip an old thought from the start of a turn."""
        tag = f"_{_SECRET}_{len(self._tagged)}_"
        self._tagged[tag] = what
        return text + tag


def _without_tags(prompt: str) -> str:
    return _TAG.sub("", prompt)


class PromptEncoder:
    """Renders and tokenises prompts that leave room for an answer. The methods block, and are thread-safe."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        context: int,
        tool_format: ToolFormat = "auto",
        image_placeholder: str = "",
    ) -> None:
        self._tokenizer = tokenizer
        self._context = context
        self._image_placeholder = image_placeholder
        # The first call clears any truncation that the tokenizer was saved with, and must not race.
        tokenizer.encode("")
        self.template = ChatTemplate.of(tokenizer)
        self.tools = ToolDialect.of(self.template, tool_format)
        self._control_tokens = ControlTokens(
            tokenizer, [self.template.source, self.tools.framing, image_placeholder]
        )

    def with_context(self, context: int) -> Self:
        """A copy with another context limit, for prompts that are only counted or will be truncated."""
        wider = copy(self)
        wider._context = context
        return wider

    def chat(
        self,
        messages: list[Message],
        variables: Mapping[str, Any],
        tools: Sequence[Function] = (),
        end: ChatEnd = "new_turn",
        images: Sequence[str] = (),
    ) -> list[int]:
        """Encodes a chat, and raises rather than let the template drop a message.

        A control token typed in a message or a variable stays text. `images` has the text that the model's
        processor writes for each of the chat's images.
        """
        if not self.template.source:
            raise PromptError("This model has no chat template. Use /v1/completions.")
        if reserved := sorted(self.template.reserved_names.intersection(variables)):
            raise PromptError(f"`{reserved[0]}` is reserved, and cannot be set in `chat_template_kwargs`.")
        try:
            messages = [replace(each, image_urls=()) for each in messages]
            messages, tools, variables = self._control_tokens.marked((messages, tools, dict(variables)))
            chosen = self._first_whole_form(TracedChat(messages, tools), variables, end, len(images))
            [form] = islice(self._forms(messages, list(tools)), chosen, chosen + 1)
            prompt = self.template.render(*form, variables, end)
        except TemplateError as error:
            raise PromptError(str(error)) from error
        if images:
            pieces = self._control_tokens.split_at(self._image_placeholder, prompt)
            prompt = "".join(map(add, pieces, [*images, ""]))
        return self.token_ids(self._control_tokens.encode(prompt))

    def text(self, text: str) -> list[int]:
        return self.token_ids(self.tokenized(text))

    def tokenized(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """A raw prompt has no template, so a control token in `text` is encoded as that token."""
        self._refuse_if_far_too_long(text)
        return [*self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)]

    def names(self, ids: list[int]) -> list[str]:
        return [*self._tokenizer.convert_ids_to_tokens(ids)]

    def answer(self, text: str) -> list[int]:
        """Encodes `text` as the model's own output. A control token typed in it stays text."""
        self._refuse_if_far_too_long(text)
        return self._control_tokens.encode(self._control_tokens.marked(text))

    def decoded(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids))

    def token_ids(self, ids: list[int]) -> list[int]:
        if not ids:
            raise PromptError("The prompt is empty.")
        if len(ids) >= self._context:
            raise PromptTooLongError(len(ids), self._context)
        return ids

    def _forms(self, messages: list[Message], tools: list[Function]) -> Iterator[_Form]:
        """The chat as it came, and then ever simpler forms of it for templates that refuse it."""
        for turns, listed in self.tools.forms(messages, tools):
            yield turns, listed
            yield one_system_turn(turns), listed
            yield no_system_turn(turns), listed

    def _first_whole_form(
        self, chat: TracedChat, variables: Mapping[str, Any], end: ChatEnd, images: int
    ) -> int:
        """The index of the first form that the template renders without leaving anything out."""
        tried, errors = [], []
        for number, form in enumerate(self._forms(chat.messages, chat.tools)):
            if form in tried:
                continue
            tried.append(form)
            try:
                prompt = self.template.render(*form, variables, end)
            except TemplateError as error:
                errors.append(error)
                continue
            self._refuse_if_far_too_long(_without_tags(prompt))
            missing = chat.first_missing(prompt)
            if images and len(self._control_tokens.split_at(self._image_placeholder, prompt)) != images + 1:
                missing = missing or "an image"
            if missing is None:
                return number
            errors.append(TemplateError(f"The model's chat template leaves out {missing}."))
        raise errors[-1]

    def _refuse_if_far_too_long(self, text: str) -> None:
        """Tokenises slice by slice, so that refusing a long text costs at most one context's work."""
        at_least = 0
        for end in range(_SLICE_CHARACTERS, len(text), _SLICE_CHARACTERS):
            piece = text[end - _SLICE_CHARACTERS : end]
            at_least += len(self._tokenizer.encode(piece, verbose=False)) - _TOKENS_PER_CUT
            if at_least >= self._context:
                raise PromptTooLongError(at_least, self._context, is_exact=False)
