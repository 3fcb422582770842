"""A worker's copy of a sequence's tokens, which tracks what the engine has yet to be told."""


class SequenceTokens:
    def __init__(self, token_ids: list[int]) -> None:
        self.ids = token_ids
        """Callers may append to this list directly, but must shorten it with `cut`."""
        self._synced_length = 0

    def cut(self, length: int) -> None:
        del self.ids[length:]
        self._synced_length = min(self._synced_length, length)

    def take_change(self) -> tuple[int, list[int]]:
        """The change since the last call: how many tokens the engine keeps, and the tokens to append."""
        keep, self._synced_length = self._synced_length, len(self.ids)
        return keep, self.ids[keep:]
