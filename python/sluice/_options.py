"""Turns a call's arguments into what the library takes. The engine checks the values in a request."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ._library import LoadStruct

# A message in the form of OpenAI's chat completions.
Message: TypeAlias = Mapping[str, Any]
# A string stands for one message from the user.
Messages: TypeAlias = str | Sequence[Message]
PathName: TypeAlias = str | os.PathLike[str]


class LoadOptions(TypedDict, total=False):
    """The keywords of Model and Model.aload. None selects the default."""

    threads: int | None
    memory: int | None
    exact: bool | None
    cuda: bool | None
    quantize: str | None
    chat_template: PathName | None
    pooling: Literal["none", "mean", "last", "rank"] | None
    on_progress: Callable[[int, int], object] | None


class ChatOptions(TypedDict, total=False):
    """The keywords of chat, stream and their async forms. None selects the default.

    All but `schema` and `extra` are fields of the server's chat completions, and `extra` holds any others.
    """

    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    logprobs: bool | None
    top_logprobs: int | None
    reasoning_effort: str | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    schema: Mapping[str, Any] | None
    grammar: str | None
    extra: Mapping[str, Any] | None


# A Reply or a Delta has no place for what these fields ask for.
_UNSUPPORTED_FIELDS = ("n", "n_cmpl", "return_progress")


def _refuse_unknown(options: Mapping[str, object], known: frozenset[str]) -> None:
    if unknown := options.keys() - known:
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")


def c_string(name: str, value: PathName | None) -> bytes | None:
    if value is None:
        return None
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise ValueError(f"'{name}' holds a NUL character")
    return encoded


def _c_size(name: str, value: int | None) -> int:
    """Checks a number, which ctypes would let wrap around."""
    if value is None:
        return 0
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"'{name}' must be an int, but is {value!r}")
    if not 0 < value < 2**63:
        raise ValueError(f"'{name}' must be positive and below 2**63, but is {value}")
    return value


def _c_bool(name: str, value: bool | None) -> bool:
    if not isinstance(value, bool | None):
        raise TypeError(f"'{name}' must be a bool, but is {value!r}")
    return bool(value)


def load_struct(options: LoadOptions) -> LoadStruct:
    _refuse_unknown(options, LoadOptions.__optional_keys__)
    return LoadStruct(
        threads=_c_size("threads", options.get("threads")),
        memory=_c_size("memory", options.get("memory")),
        exact=_c_bool("exact", options.get("exact")),
        cuda=_c_bool("cuda", options.get("cuda")),
        quantize=c_string("quantize", options.get("quantize")),
        chat_template=c_string("chat_template", options.get("chat_template")),
        pooling=c_string("pooling", options.get("pooling")),
    )


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray | memoryview):
        return list(value)
    raise TypeError(f"a request cannot hold an object of the type {type(value).__name__}")


def json_body(fields: Mapping[str, object]) -> bytes:
    given = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(given, ensure_ascii=False, allow_nan=False, default=_as_json).encode()


def chat_body(messages: Messages, options: ChatOptions, *, stream: bool) -> bytes:
    _refuse_unknown(options, ChatOptions.__optional_keys__)
    fields: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    fields["messages"] = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    fields["stream"] = stream
    if "schema" in fields:
        schema = {"name": "reply", "schema": fields.pop("schema"), "strict": True}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    for name, value in fields.pop("extra", {}).items():
        if name in _UNSUPPORTED_FIELDS:
            raise ValueError(f"'{name}' is not supported in 'extra'")
        if name in fields:
            raise ValueError(f"'{name}' is in 'extra', but the call already sets it")
        fields[name] = value
    if any(isinstance(tool, Mapping) and tool.get("type") == "custom" for tool in fields.get("tools") or ()):
        raise ValueError("'tools' holds a custom tool, but only functions are supported")
    return json_body(fields)
