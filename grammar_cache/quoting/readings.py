"""The numbers or dates of one request's text that a quoted value may be."""

from collections import defaultdict
from collections.abc import Callable, Iterable


class ReadingTree:
    """A branch is known by its number, which is a parser's progress. The root is 0.

    A text may have very many numbers, so one is held to the schema only when a branch depends on it.
    """

    def __init__(self, texts: Iterable[str], is_valid: Callable[[str], bool]) -> None:
        self._is_valid = is_valid
        self._branches = [(0, sorted(texts, key=len))]
        """The length so far, and the texts that start like that. But at the root, the first is valid."""
        self._steps: dict[int, list[tuple[str, int]]] = {}
        self.work = 0
        """How many characters it has tested."""

    def steps(self, progress: int) -> list[tuple[str, int]]:
        if progress not in self._steps:
            (length, texts), by_character = self._branches[progress], defaultdict(list)
            for text in texts:
                by_character[text[length : length + 1]].append(text)
            self._steps[progress] = []
            for character, alike in by_character.items():
                if character and (alike := self._from_first_valid(alike)):
                    self._steps[progress].append((character, len(self._branches)))
                    self._branches.append((length + 1, alike))
        return self._steps[progress]

    def may_end(self, progress: int) -> bool:
        return bool(progress) and not self.shortest_rest(progress)

    def likely_rest(self, progress: int) -> str:
        return self.shortest_rest(progress)

    def shortest_rest(self, progress: int) -> str:
        if not progress:
            return min((first + self.shortest_rest(branch) for first, branch in self.steps(0)), key=len)
        length, texts = self._branches[progress]
        return texts[0][length:]

    def _from_first_valid(self, texts: list[str]) -> list[str]:
        for index, text in enumerate(texts):
            self.work += len(text)
            if self._is_valid(text):
                return texts[index:]
        return []
