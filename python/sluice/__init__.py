"""Runs language models in this process, on Sluice's engine.

with sluice.Model("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
    print(model.chat("What is the capital of France?").text)
"""

from ._errors import Cancelled, Error
from ._library import version as _version
from ._model import Model, Ranked
from ._options import ChatOptions, LoadOptions, Message
from ._reply import CallDelta, Delta, Reply, ToolCall, Usage
from ._stream import AsyncStream, Stream

__version__: str = _version()

__all__ = [
    "AsyncStream",
    "CallDelta",
    "Cancelled",
    "ChatOptions",
    "Delta",
    "Error",
    "LoadOptions",
    "Message",
    "Model",
    "Ranked",
    "Reply",
    "Stream",
    "ToolCall",
    "Usage",
]
