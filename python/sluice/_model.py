# A str is also a Sequence[str], so the overloads of embed overlap, and the first that fits applies.
# mypy: disable-error-code="overload-overlap"

import asyncio
import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, Unpack, overload

from ._engine import Engine, Event, Request
from ._library import lib
from ._options import (
    ChatOptions,
    LoadOptions,
    Messages,
    PathName,
    c_string,
    chat_body,
    json_body,
    load_struct,
)
from ._reply import Reply, whole_reply
from ._stream import AsyncStream, Stream


@dataclass(frozen=True)
class Ranked:
    index: int  # This is the document's place in the list that was given.
    score: float  # It runs from 0 to 1.


class Model:
    """A loaded model. Any number of threads and tasks may use it at once, and their requests are batched.

    KeyboardInterrupt, or the cancellation of a task, cancels the request that it was waiting for and leaves
    the model usable.
    """

    def __init__(self, name: PathName, **options: Unpack[LoadOptions]) -> None:
        """Loads a folder, a .gguf file, or a name on the Hugging Face hub, which is downloaded once."""
        with self._loading(name, options) as report:
            while progress := self._engine.progress.receive():
                report(*progress)

    @classmethod
    async def aload(cls, name: PathName, **options: Unpack[LoadOptions]) -> Self:
        """Loads a model without blocking the event loop."""
        model = cls.__new__(cls)
        with model._loading(name, options) as report:
            while progress := await model._engine.progress.areceive():
                report(*progress)
        return model

    @contextlib.contextmanager
    def _loading(self, name: PathName, options: LoadOptions) -> Iterator[Callable[[int, int], object]]:
        """Starts the load and yields its progress callback. An exception in the block stops the load."""
        self._engine = Engine()
        weakref.finalize(self, self._engine.stop).atexit = False
        try:
            self._engine.start(c_string("name", name), load_struct(options))
            yield options.get("on_progress") or (lambda done, total: None)
        except BaseException:
            self._engine.stop()
            raise

    def close(self) -> None:
        """Cancels the requests in flight, whose callers get Cancelled, and waits until the model is freed."""
        self._engine.close()

    async def aclose(self) -> None:
        self._engine.stop()
        await asyncio.to_thread(self._engine.close)

    def __reduce__(self) -> str:
        raise TypeError("a Model cannot be copied or pickled")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @property
    def context_length(self) -> int:
        return self._engine.context_length

    def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Reply:
        """Answers a conversation. A string stands for one message from the user."""
        return whole_reply(self._chat(messages, options, stream=False).response())

    async def achat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Reply:
        return whole_reply(await self._chat(messages, options, stream=False).aresponse())

    def stream(self, messages: Messages, **options: Unpack[ChatOptions]) -> Stream:
        """Starts a reply and returns at once. If the engine refuses it, reading the stream raises Error."""
        return Stream(self, self._chat(messages, options, stream=True))

    def astream(self, messages: Messages, **options: Unpack[ChatOptions]) -> AsyncStream:
        return AsyncStream(self, self._chat(messages, options, stream=True))

    @overload
    def embed(self, texts: str, *, dimensions: int | None = None) -> list[float]: ...
    @overload
    def embed(self, texts: Sequence[str], *, dimensions: int | None = None) -> list[list[float]]: ...
    def embed(
        self, texts: str | Sequence[str], *, dimensions: int | None = None
    ) -> list[float] | list[list[float]]:
        """Returns a vector of unit length for a text, or a list of them for a list of texts."""
        return _vectors(self._embed(texts, dimensions).response(), texts)

    @overload
    async def aembed(self, texts: str, *, dimensions: int | None = None) -> list[float]: ...
    @overload
    async def aembed(self, texts: Sequence[str], *, dimensions: int | None = None) -> list[list[float]]: ...
    async def aembed(
        self, texts: str | Sequence[str], *, dimensions: int | None = None
    ) -> list[float] | list[list[float]]:
        return _vectors(await self._embed(texts, dimensions).aresponse(), texts)

    def rerank(
        self,
        query: str,
        documents: Sequence[str],
        *,
        top_n: int | None = None,
        instruction: str | None = None,
    ) -> list[Ranked]:
        """Scores the documents for the query, and returns the most relevant first."""
        return _ranking(self._rerank(query, documents, top_n, instruction).response())

    async def arerank(
        self,
        query: str,
        documents: Sequence[str],
        *,
        top_n: int | None = None,
        instruction: str | None = None,
    ) -> list[Ranked]:
        return _ranking(await self._rerank(query, documents, top_n, instruction).aresponse())

    def _chat(self, messages: Messages, options: ChatOptions, *, stream: bool) -> Request:
        return Request(self._engine, lib.sluice_submit, chat_body(messages, options, stream=stream))

    def _embed(self, texts: str | Sequence[str], dimensions: int | None) -> Request:
        return Request(self._engine, lib.sluice_embed, json_body({"input": texts, "dimensions": dimensions}))

    def _rerank(
        self, query: str, documents: Sequence[str], top_n: int | None, instruction: str | None
    ) -> Request:
        fields = {"query": query, "documents": documents, "top_n": top_n, "instruction": instruction}
        return Request(self._engine, lib.sluice_rerank, json_body(fields))


def _vectors(response: Event, texts: str | Sequence[str]) -> list[float] | list[list[float]]:
    # JSON does not tell 1 from 1.0.
    vectors = [[float(value) for value in item["embedding"]] for item in response["data"]]
    return vectors[0] if isinstance(texts, str) else vectors


def _ranking(response: Event) -> list[Ranked]:
    return [Ranked(item["index"], float(item["relevance_score"])) for item in response["results"]]
