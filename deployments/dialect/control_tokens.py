"""Makes sure that a control token in a caller's text is tokenised as plain text.

transformers can do this for everything that a template is given. We mark only the caller's values, and
earlier, so that the markers we then write around tool calls and results stay real control tokens.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any

from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import encode_marked_chat, mark_control_tokens


class ControlTokens:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, framing: Iterable[str]) -> None:
        """An added token is a control token if it is special, or occurs in one of the `framing` texts."""
        self._tokenizer = tokenizer
        written = "\0".join([*framing, *(tokenizer.chat_control_tokens or ())])
        tokens = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or (token.content in written and not token.content.isspace())
        ]
        any_token = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"
        self._token = re.compile(any_token)
        self._opening, self._closing = mark_control_tokens("x", re.compile("x")).split("x")
        start, end = map(_any_escape_of, (self._opening, self._closing))
        self._escaped_mark = re.compile(f"{start}({any_token}){end}")

    def marked(self, value: Any) -> Any:
        """A copy of `value`, with a mark around each control token in its strings and keys."""
        if isinstance(value, dict):
            return {self.marked(key): self.marked(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.marked, value))
        if is_dataclass(value) and not isinstance(value, type):
            return type(value)(*map(self.marked, vars(value).values()))
        return mark_control_tokens(value, self._token)

    def split_at(self, token: str, prompt: str) -> list[str]:
        """Splits `prompt` at `token` where the template wrote it, and not where the caller typed it."""
        return re.split(f"(?<!{re.escape(self._opening)}){re.escape(token)}", self._restored(prompt))

    def encode(self, prompt: str) -> list[int]:
        prompt = self._restored(prompt)
        if self._opening in prompt or self._closing in prompt:
            return encode_marked_chat(self._tokenizer, prompt)
        # Gives the same ids as `encode`, but faster: it neither lists added tokens nor computes offsets.
        [encoding] = self._tokenizer.backend_tokenizer.encode_batch_fast([prompt], add_special_tokens=False)
        return list(encoding.ids)

    def _restored(self, prompt: str) -> str:
        """Restores the marks that a template escaped by printing a dict, or JSON in ASCII."""
        return self._escaped_mark.sub(lambda m: self.marked(m[1]), prompt)


def _any_escape_of(character: str) -> str:
    return f"(?:{re.escape(ascii(character)[1:-1])}|{re.escape(json.dumps(character)[1:-1])})"
