"""All that the rest of Sayline may know about chat models."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol


class ChatError(Exception):
    """The model is not ready, is too busy, or has failed. The message may be shown to a caller."""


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
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    # An assistant's. A `tool` message for each comes straight after it.
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None


@dataclass(frozen=True)
class Prompt:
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


class ChatModel(Protocol):
    @property
    def model(self) -> str: ...

    @property
    def is_demo(self) -> bool:
        """Whether it is the small local model, which cannot call tools."""

    def respond(self, prompt: Prompt) -> AsyncGenerator[str | ToolCall | Finish, None]:
        """Text as it is written, whole tool calls, and lastly a `Finish`; or else `ChatError`.

        Closing the generator cancels the model's work.
        """
