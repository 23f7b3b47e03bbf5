"""The bounded queue between two threads."""

import threading
from collections import deque
from collections.abc import Iterator


class DropOldestQueue[Item]:
    """`put` never blocks: if the queue is full, it discards the oldest item."""

    def __init__(self, capacity: int = 1) -> None:
        self._items: deque[Item] = deque(maxlen=capacity)
        self._changed = threading.Condition()
        self._closed = False

    def put(self, item: Item) -> None:
        with self._changed:
            self._items.append(item)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def __iter__(self) -> Iterator[Item]:
        """Yield the items in order, until the queue is closed and empty."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items or self._closed)
                if not self._items:
                    return
                item = self._items.popleft()
            yield item
