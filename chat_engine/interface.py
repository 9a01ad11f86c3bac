"""All that the rest of Sayline may know about chat models."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

Role = Literal["system", "user", "assistant", "tool"]


class ChatError(Exception):
    """The model is not ready, is too busy, or has failed. The message may quote the chat server."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    # A JSON Schema.
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    # JSON, as the model wrote it.
    arguments: str


@dataclass(frozen=True)
class ChatMessage:
    role: Role
    text: str
    # An assistant's. Their results are the `tool` messages that come straight after it.
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None


@dataclass(frozen=True)
class Prompt:
    # In any order of roles. A chat model puts them in the order that its template demands.
    messages: tuple[ChatMessage, ...]
    tools: tuple[Tool, ...] = ()
    # A `Tool` must be called.
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    max_tokens: int | None = None


@dataclass(frozen=True)
class Finish:
    """The counts are 0 if the server gives none."""

    input_tokens: int = 0
    output_tokens: int = 0
    # Whether the reply ran into a limit on its length.
    cut_short: bool = False


@dataclass(frozen=True)
class KeepAlive:
    """The model is at work on something that is not said, such as reasoning or a tool call."""


@dataclass(frozen=True)
class Notice:
    """Something that whoever set the call up should know. The reply goes on."""

    code: str
    # It holds nothing that people said, so it may be logged.
    message: str


ReplyPart = str | ToolCall | KeepAlive | Notice | Finish


class ChatModel(Protocol):
    @property
    def model(self) -> str: ...

    @property
    def is_demo(self) -> bool:
        """Whether it is the small local model, which cannot call tools."""

    def respond(self, prompt: Prompt) -> AsyncGenerator[ReplyPart, None]:
        """Text as it is written, whole tool calls, and lastly a `Finish`; or else `ChatError`.

        A `KeepAlive` or a `Notice` may come at any point before the `Finish`. Closing the generator
        cancels the model's work.
        """


@runtime_checkable
class Prefilling(Protocol):
    """A chat model that answers sooner if it has read the start of the prompt before."""

    async def prefill(self, prompt: Prompt) -> None:
        """Reads a prompt whose last turn is unfinished or still to come. It never fails."""
