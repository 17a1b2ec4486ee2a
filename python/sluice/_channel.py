import asyncio
import contextlib
import queue
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

# Python runs a signal's handler only once the main thread wakes, and a signal does not always wake it.
SIGNAL_CHECK_SECONDS = 0.1


class Channel(Generic[T]):
    """Carries items from any thread to one receiver, which is a thread or a task. Senders never wait.

    An exception that is sent is raised in the receiver.
    """

    def __init__(self) -> None:
        self._items: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()
        self._wake: Callable[[], object] | None = None

    def send(self, item: T | Exception) -> None:
        self._items.put(item)
        if wake := self._wake:
            with contextlib.suppress(RuntimeError):  # The receiver's event loop may be closed by now.
                wake()

    def receive(self) -> T:
        while True:
            try:
                item = self._items.get(timeout=SIGNAL_CHECK_SECONDS)
            except queue.Empty:
                continue
            if isinstance(item, Exception):
                raise item
            return item

    async def areceive(self) -> T:
        # Other tasks, and a cancellation, get their turn even if the sender is always ahead.
        await asyncio.sleep(0)
        loop = asyncio.get_running_loop()
        sent = asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(sent.set)
        try:
            while self._items.empty():
                await sent.wait()
                sent.clear()
        finally:
            self._wake = None
        return self.receive()
