"""Builds Kimi's tokenizer from its file of tiktoken ranks, without running the model's remote code."""

from base64 import b64decode
from pathlib import Path
from typing import Any

from tokenizers import AddedToken
from transformers import TokenizersBackend
from transformers.convert_slow_tokenizer import TikTokenConverter

_UPPER, _LOWER = (
    rf"[{cases}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for cases in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
)
_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
PIECES = (
    rf"[\p{{Han}}]+|{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""The pre-tokenizer's pattern: no token spans two of its matches."""


class _Converter(TikTokenConverter):
    @staticmethod
    def load_tiktoken_bpe(tiktoken_url: str) -> dict[bytes, int]:
        """Overridden because transformers' version needs tiktoken, which caches each file by its path."""
        lines = Path(tiktoken_url).read_bytes().splitlines()
        return {b64decode(token): int(rank) for token, rank in map(bytes.split, filter(None, lines))}


def read_kimi_tokenizer(folder: str, settings: dict[str, Any]) -> Any:
    """`settings` are those of tokenizer_config.json, whose added tokens have gaps between their ids."""
    ranks = str(Path(folder, "tiktoken.model"))
    backend = _Converter(ranks, PIECES).converted()  # type: ignore[no-untyped-call]
    added = {int(index): token for index, token in settings["added_tokens_decoder"].items()}
    backend.add_tokens(
        [
            AddedToken(**added.get(index, {"content": f"<|reserved_token_{index}|>", "special": True}))
            for index in range(backend.get_vocab_size(), max(added) + 1)
        ]
    )
    # With no `vocab_file`, transformers would convert the ranks again, and split text as GPT-4 does.
    return TokenizersBackend.from_pretrained(folder, vocab_file="", tokenizer_object=backend)
