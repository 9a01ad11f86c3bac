"""One answer of the agent's, and the options that it is made with."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from chat_engine.interface import Finish, Prompt, Tool, ToolCall
from media_server.agent.history import Item, chat_messages, new_id
from media_server.turns.user_turn import UserTurn

INSTRUCTIONS = (
    "You are a friendly assistant on a voice call. Answer in one or two short spoken sentences."
)
FALLBACK = "Sorry, something went wrong on my side. Could you say that again?"


@dataclass(frozen=True)
class ReplyOptions:
    """How replies are made."""

    instructions: str = INSTRUCTIONS
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    max_tokens: int | None = None
    # Whether replies are spoken, and not text alone.
    speaks: bool = True
    # None stands for the call's voice.
    voice: str | None = None
    # What is said when the transcriber or the chat model has failed.
    fallback: str = FALLBACK
    # How long the model may take over its first token, and over each after that.
    timeout_s: float = 8.0

    @property
    def first_sound_timeout_s(self) -> float:
        """How long a reply may keep the caller waiting, however busy the model seems to be."""
        return 2 * self.timeout_s

    def prompt(self, items: Sequence[Item]) -> Prompt:
        messages = chat_messages(self.instructions, items)
        return Prompt(messages, self.tools, self.tool_choice, self.max_tokens)


@dataclass(frozen=True)
class AgentError:
    code: Literal["transcription_failed", "reply_failed", "tool_timeout"]
    message: str


@dataclass(eq=False)
class Reply:
    """A reply is written, then only spoken, and then ends. Its speech has the same id."""

    options: ReplyOptions
    id: str = field(default_factory=lambda: new_id("resp"))
    # What it answers, if not the history.
    context: Sequence[Item] | None = None
    # Whether it stays out of the history.
    aside: bool = False
    # Whether it answers a turn that may yet go on. A draft emits no events until that ends.
    draft: bool = False
    user_turn: UserTurn | None = None
    prompt: Prompt | None = None
    task: asyncio.Task[None] | None = None
    # Whether it is still being written, or is holding its tool calls back until it has been heard.
    writing: bool = True
    speaking: bool = False
    # How long the caller has waited for its first sound, and whether that has come.
    waited_s: float = 0.0
    has_sounded: bool = False
    # Who stopped it, if anyone did.
    cut_by: Literal["caller", "client"] | None = None
    error: AgentError | None = None
    finish: Finish = field(default_factory=Finish)
    first_token_at: float | None = None
    # All that has been written, heard or not.
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    # The item of its text, from the first word on. `output` has that and its tool calls.
    message: Item | None = None
    output: list[Item] = field(default_factory=list)
    # How much of `text` has gone out in events.
    emitted_chars: int = 0
    # How much of its speech was played, once that has ended.
    played_ms: int = 0
    # How much other audio, such as "One moment", was sent as a part of it.
    filler_ms: int = 0
