"""The threads that call the library.

Loading, submitting, cancelling and freeing can all block, so the caller's thread does none of them. Each C
handle belongs to one thread, which creates it, waits to be told to stop, and frees it. Telling it is a put on
a SimpleQueue, which never blocks and is safe in a destructor.
"""

import atexit
import ctypes
import json
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from ._channel import SIGNAL_CHECK_SECONDS, Channel
from ._errors import Cancelled, Error
from ._library import FAILED, LoadStruct, OnProgress, last_error, lib

Event = dict[str, Any]
# This is the type of sluice_submit, sluice_embed and sluice_rerank.
Submit = Callable[[int, bytes, int], int | None]

_engines: set["Engine"] = set()


def _start_thread(name: str, target: Callable[..., None], *arguments: object) -> threading.Thread:
    # Python would wait for any other kind of thread before it runs _close_engines.
    thread = threading.Thread(name=name, target=target, args=arguments, daemon=True)
    thread.start()
    return thread


class Engine:
    """Owns a sluice_model, and frees it after the last of its requests."""

    def __init__(self) -> None:
        # This carries the bytes done and the bytes in all, and then None once the model is loaded.
        self.progress: Channel[tuple[int, int] | None] = Channel()
        self.context_length = 0
        self.is_stopped = False
        self._process = os.getpid()
        self._handle = 0
        self._stop: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._freed = threading.Event()
        self._requests: set[Request] = set()
        self._requests_changed = threading.Condition()

    def start(self, name: bytes | None, options: LoadStruct) -> None:
        _start_thread("sluice model", self._run, name, options)

    def stop(self) -> None:
        self.is_stopped = True
        self._stop.put(None)

    def close(self) -> None:
        self.stop()
        # A forked child has none of the threads, so there is nothing to wait for.
        while self._process == os.getpid() and not self._freed.wait(SIGNAL_CHECK_SECONDS):
            pass

    def check_usable(self) -> None:
        if self._process != os.getpid():
            raise Error("the model was loaded before a fork; load it in the process that uses it")
        if self.is_stopped:
            raise Error("the model is closed")

    def admit(self, request: "Request") -> int:
        """Returns the model's handle, which is valid until the request is dismissed."""
        with self._requests_changed:
            if self.is_stopped:
                raise Cancelled("the model was closed")
            self._requests.add(request)
        return self._handle

    def dismiss(self, request: "Request") -> None:
        with self._requests_changed:
            self._requests.discard(request)
            self._requests_changed.notify()

    def _run(self, name: bytes | None, options: LoadStruct) -> None:
        _engines.add(self)
        try:
            options.on_progress = OnProgress(self._report)
            self._handle = lib.sluice_load(name, options)
            if not self._handle:
                raise last_error()
            self.context_length = lib.sluice_context_length(self._handle)
            self.progress.send(None)
            self._stop.get()
            self._end_requests()
            lib.sluice_free_model(self._handle)
        except Exception as error:
            self.progress.send(error)
        finally:
            _engines.discard(self)
            self._freed.set()

    def _report(self, done: int, total: int, _user: int | None) -> bool:
        self.progress.send((done, total))
        return not self.is_stopped

    def _end_requests(self) -> None:
        with self._requests_changed:
            for request in self._requests:
                request.cancel("the model was closed")
            self._requests_changed.wait_for(lambda: not self._requests)


class Request:
    """Owns a sluice_request. A second thread reads its events, so that the first is free to cancel it."""

    def __init__(self, engine: Engine, submit: Submit, body: bytes) -> None:
        # This carries the events, and then None or an exception.
        self.events: Channel[Event | None] = Channel()
        self._engine = engine
        self._submit = submit
        self._body = body
        self._why_cancelled: str | None = None
        self._stop: queue.SimpleQueue[None] = queue.SimpleQueue()

    def start(self) -> None:
        self._engine.check_usable()
        _start_thread("sluice request", self._run)

    def cancel(self, why: str = "the request was cancelled") -> None:
        self._why_cancelled = self._why_cancelled or why
        self._stop.put(None)

    def response(self) -> Event:
        """Runs a request that has one event. Any exception, such as KeyboardInterrupt, cancels it."""
        try:
            self.start()
            event = self.events.receive()
        finally:
            self.cancel()
        assert event is not None
        return event

    async def aresponse(self) -> Event:
        try:
            self.start()
            event = await self.events.areceive()
        finally:
            self.cancel()
        assert event is not None
        return event

    def _run(self) -> None:
        handle = None
        try:
            handle = self._submit(self._engine.admit(self), self._body, len(self._body))
            if not handle:
                raise last_error()
            reader = _start_thread("sluice request reader", self._read, handle)
            self._stop.get()
            lib.sluice_cancel(handle)
            reader.join()
        except Exception as error:
            self.events.send(error)
        finally:
            lib.sluice_free_request(handle)
            self._engine.dismiss(self)

    def _read(self, handle: int) -> None:
        event = ctypes.c_char_p()
        try:
            while True:
                if lib.sluice_next(handle, ctypes.byref(event)) == FAILED:
                    raise last_error()
                if (text := event.value) is None:
                    break
                self.events.send(json.loads(text))
            self.events.send(Cancelled(self._why_cancelled) if self._why_cancelled else None)
        except Exception as error:
            self.events.send(error)
        finally:
            self._stop.put(None)


@atexit.register
def _close_engines() -> None:
    """The engine's threads must not outlive the interpreter, or the library's static objects."""
    for engine in _engines.copy():
        engine.close()
