import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Self

from ._engine import Request
from ._errors import Cancelled, Error
from ._reply import Delta, Reply, ReplyBuilder


class _BaseStream:
    def __init__(self, model: object, request: Request) -> None:
        self._request = request
        self._model = model  # A model that nothing refers to would be closed.
        self._builder = ReplyBuilder()
        self._reply: Reply | None = None
        self._is_claimed = False
        self._is_closed = False
        weakref.finalize(self, request.cancel).atexit = False
        try:
            request.start()
        except BaseException:
            # A traceback that is kept, as in an interactive shell, would keep the stream from being dropped.
            request.cancel()
            raise

    def close(self) -> None:
        """Cancels the request, unless it has ended. This does not wait, and any thread may call it."""
        self._is_closed = True
        self._request.cancel("the stream was closed")

    @property
    def reply(self) -> Reply:
        """Returns the whole reply, once the stream has been read to its end."""
        if self._reply is None:
            raise Error("the stream has not been read to its end")
        return self._reply

    def _claim(self) -> None:
        if self._is_claimed:
            raise Error("a stream can be read only once")
        self._is_claimed = True

    def _check_open(self) -> None:
        if self._is_closed:
            raise Cancelled("the stream was closed")


class Stream(_BaseStream):
    """A reply in progress. Leaving its loop or its `with` block, or dropping it, cancels the request."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Delta]:
        self._claim()
        try:
            while (event := self._request.events.receive()) is not None:
                self._check_open()
                if delta := self._builder.add(event):
                    yield delta
            self._reply = self._builder.finish()
        finally:
            self.close()


class AsyncStream(_BaseStream):
    """A Stream for `async for` and `async with`. Cancelling the task that reads it cancels the request."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    async def __aiter__(self) -> AsyncIterator[Delta]:
        self._claim()
        try:
            while (event := await self._request.events.areceive()) is not None:
                self._check_open()
                if delta := self._builder.add(event):
                    yield delta
            self._reply = self._builder.finish()
        finally:
            self.close()
