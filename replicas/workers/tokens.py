"""A sequence's tokens as its worker has them, and how they differ from what the engine was told."""


class Tokens:
    def __init__(self, token_ids: list[int]) -> None:
        self.ids = token_ids
        """It may be extended directly."""
        self._told = 0

    def cut(self, length: int) -> None:
        del self.ids[length:]
        self._told = min(self._told, length)

    def take_change(self) -> tuple[int, list[int]]:
        """How many of its tokens the engine keeps, and those that follow them."""
        keep, self._told = self._told, len(self.ids)
        return keep, self.ids[keep:]
