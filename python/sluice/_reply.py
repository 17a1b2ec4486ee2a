import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ._engine import Event
from ._errors import Error


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments_json: str

    @property
    def arguments(self) -> dict[str, Any]:
        """Parses the arguments. They are sure to fit the tool's schema only if the tool is strict."""
        try:
            arguments = json.loads(self.arguments_json)
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            raise Error(f"the arguments for '{self.name}' are not a JSON object: {self.arguments_json}")
        return arguments

    def result(self, content: str) -> dict[str, Any]:
        """Returns the message that answers this call."""
        return {"role": "tool", "tool_call_id": self.id, "content": content}


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int  # These are the prompt's tokens that were not computed again.
    completion_tokens: int
    reasoning_tokens: int  # These count among the completion's tokens too.


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...]
    finish_reason: Literal["stop", "length", "tool_calls"]
    usage: Usage
    logprobs: tuple[Mapping[str, Any], ...]  # With logprobs=True, each token has an entry in OpenAI's form.

    @property
    def message(self) -> dict[str, Any]:
        """Returns the reply as a message, to be appended to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments_json},
                }
                for call in self.tool_calls
            ]
        return message

    def json(self) -> Any:
        """Parses the text. A reply that was cut off is refused, since part of a number would still parse."""
        if self.finish_reason == "length":
            raise Error("the reply was cut off by max_tokens, the context or the memory")
        try:
            return json.loads(self.text)
        except ValueError as error:
            raise Error(f"the reply is not JSON: {error}") from None


@dataclass(frozen=True)
class CallDelta:
    """A piece of the arguments of the reply's call number `index`."""

    index: int
    id: str
    name: str
    arguments_json: str


@dataclass(frozen=True)
class Delta:
    """What a stream adds to its reply."""

    text: str
    reasoning: str
    tool_calls: tuple[CallDelta, ...]


class ReplyBuilder:
    """Gathers a chat.completion, or the chunks of one."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[list[CallDelta]] = []
        self._logprobs: list[Mapping[str, Any]] = []
        self._finish_reason: Literal["stop", "length", "tool_calls"] = "stop"
        self._usage: Event = {}

    def add(self, event: Event) -> Delta | None:
        """Returns what the event adds to the message, if anything."""
        self._usage = event.get("usage") or self._usage
        if not event["choices"]:
            return None
        (choice,) = event["choices"]
        self._finish_reason = choice["finish_reason"] or self._finish_reason
        if choice.get("logprobs"):
            self._logprobs += choice["logprobs"]["content"]
        part = choice["delta"] if "delta" in choice else choice["message"]
        calls = tuple(self._add_call(call) for call in part.get("tool_calls", ()))
        delta = Delta(part.get("content") or "", part.get("reasoning_content", ""), calls)
        self._text.append(delta.text)
        self._reasoning.append(delta.reasoning)
        return delta if delta.text or delta.reasoning or calls else None

    def _add_call(self, call: Event) -> CallDelta:
        index = call.get("index", len(self._calls))
        function = call["function"]
        if index == len(self._calls):
            self._calls.append([])
            piece = CallDelta(index, call["id"], function["name"], function["arguments"])
        else:
            first = self._calls[index][0]
            piece = CallDelta(index, first.id, first.name, function["arguments"])
        self._calls[index].append(piece)
        return piece

    def finish(self) -> Reply:
        calls = [
            ToolCall(pieces[0].id, pieces[0].name, "".join(piece.arguments_json for piece in pieces))
            for pieces in self._calls
        ]
        # The engine leaves a call that was cut off out of a whole reply, but has streamed its start.
        if calls and self._finish_reason == "length" and not _is_json(calls[-1].arguments_json):
            calls.pop()
        usage = Usage(
            self._usage["prompt_tokens"],
            self._usage["prompt_tokens_details"]["cached_tokens"],
            self._usage["completion_tokens"],
            self._usage["completion_tokens_details"]["reasoning_tokens"],
        )
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        return Reply(text, reasoning, tuple(calls), self._finish_reason, usage, tuple(self._logprobs))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def whole_reply(completion: Event) -> Reply:
    builder = ReplyBuilder()
    builder.add(completion)
    return builder.finish()
