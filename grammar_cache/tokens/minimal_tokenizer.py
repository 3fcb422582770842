"""Tokenises a text into the fewest tokens, which is the cost of an ending that closes an answer."""

from collections.abc import Callable

from grammar_cache.tokens.vocabulary import Vocabulary


class MinimalTokenizer:
    """Dynamic programming over suffixes. The table is kept, since successive endings mostly share a tail."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._prefixes = vocabulary.prefixes
        self._text = b""
        # Indexed by a suffix's length: its fewest tokens, and the id and size of the first of them.
        self._counts = [0]
        self._firsts = [(0, 0)]

    def count(self, text: bytes) -> int:
        """`text` holds only characters of the vocabulary's alphabet."""
        counts, firsts, prefixes = self._counts, self._firsts, self._prefixes
        known = _common_suffix_length(self._text, text)
        if known < len(text):
            self._text = text
            del counts[known + 1 :], firsts[known + 1 :]
        for length in range(known + 1, len(text) + 1):
            start = len(text) - length
            fewest, first = length + 1, (0, 0)
            for size in range(1, length + 1):
                token_id = prefixes.get(text[start : start + size])
                if token_id is None:
                    break
                if token_id >= 0 and counts[length - size] < fewest:
                    fewest, first = counts[length - size] + 1, (token_id, size)
            counts.append(fewest)
            firsts.append(first)
        return counts[len(text)]

    def first_token(self, text: bytes) -> int:
        self.count(text)
        return self._firsts[len(text)][0]

    def spelled(self, text: bytes) -> list[int]:
        self.count(text)
        token_ids, left = [], len(text)
        while left:
            token_id, size = self._firsts[left]
            token_ids.append(token_id)
            left -= size
        return token_ids


def token_counter(vocabulary: Vocabulary) -> Callable[[str], int]:
    return lambda text: MinimalTokenizer(vocabulary).count(text.encode())


def _common_suffix_length(left: bytes, right: bytes) -> int:
    size = min(len(left), len(right))
    difference = int.from_bytes(left[len(left) - size :]) ^ int.from_bytes(right[len(right) - size :])
    return ((difference & -difference).bit_length() - 1) // 8 if difference else size
