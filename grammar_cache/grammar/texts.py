"""The rules of a `Texts` node. Its progress packs the length typed and the first text with that prefix."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from grammar_cache.grammar.nodes import Texts


def steps(node: Texts, progress: int) -> Iterator[tuple[str, int]]:
    """Each character that may come next, with the progress after it."""
    typed, index, stop = _range(node, progress)
    index += len(node.texts[index]) == typed
    while index < stop:
        start = node.texts[index][: typed + 1]
        yield start[-1], (typed + 1) * len(node.texts) + index
        index = bisect_right(node.texts, start, index, stop, key=lambda text: text[: typed + 1])


def may_end(node: Texts, progress: int) -> bool:
    typed, index = divmod(progress, len(node.texts))
    return len(node.texts[index]) == typed


def shortest_rest(node: Texts, progress: int) -> str:
    typed, index, stop = _range(node, progress)
    return min(node.texts[index:stop], key=len)[typed:]


def _range(node: Texts, progress: int) -> tuple[int, int, int]:
    typed, index = divmod(progress, len(node.texts))
    begun = node.texts[index][:typed]
    return typed, index, bisect_left(node.texts, True, index, key=lambda text: not text.startswith(begun))
