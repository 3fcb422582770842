from unittest.mock import Mock


class Stream:
    """Stands for a handle's response: it yields its items, and raises those that are exceptions."""

    def __init__(self, *items):
        self._items = list(items)
        self.cancel = Mock()

    def __aiter__(self):
        return self

    async def __anext__(self):
        if not self._items:
            raise StopAsyncIteration
        if isinstance(item := self._items.pop(0), Exception):
            raise item
        return item
