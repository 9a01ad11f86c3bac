"""One answer of the agent's, and the news that is told of it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from chat_engine.interface import Finish, Prompt, Tool, ToolCall
from media_server.agent.history import Item, chat_messages, new_id
from media_server.turns.transcriber import UserTurn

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
    # If not, replies are text alone.
    speaks: bool = True
    # If not the call's.
    voice: str | None = None
    # What is said when a part has failed.
    fallback: str = FALLBACK
    # How long the model may take over its first token, and over each after that.
    timeout_s: float = 8.0

    def prompt(self, items: Sequence[Item]) -> Prompt:
        messages = chat_messages(self.instructions, items)
        return Prompt(messages, self.tools, self.tool_choice, self.max_tokens)


@dataclass(frozen=True)
class AgentError:
    code: Literal["transcription_failed", "reply_failed", "tool_timeout"]
    message: str


@dataclass(eq=False)
class Reply:
    """It is being written, then only spoken, and then has ended. Its speech has the same id."""

    manner: ReplyOptions
    id: str = field(default_factory=lambda: new_id("resp"))
    # What it answers, if not the history.
    context: Sequence[Item] | None = None
    # Whether it stays out of the history.
    aside: bool = False
    # Whether it answers a turn that may yet go on. Until that has ended, nobody is told of it.
    draft: bool = False
    user_turn: UserTurn | None = None
    prompt: Prompt | None = None
    task: asyncio.Task[None] | None = None
    writing: bool = True
    speaking: bool = False
    # Who stopped it, if anyone did.
    cut_by: Literal["caller", "client"] | None = None
    trouble: AgentError | None = None
    finish: Finish = field(default_factory=Finish)
    first_token_at: float | None = None
    # All that has been written, heard or not.
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    # Its text's item, from the first word on; and that with the items of its tool calls.
    message: Item | None = None
    output: list[Item] = field(default_factory=list)
    told_chars: int = 0


@dataclass(frozen=True)
class ItemAdded:
    """To the history, or to the `output` of a reply, or both."""

    item: Item
    reply: Reply | None = None


@dataclass(frozen=True)
class ItemForgotten:
    """To keep the history within its bounds."""

    item: Item


@dataclass(frozen=True)
class ReplyStarted:
    reply: Reply


@dataclass(frozen=True)
class ReplyWrote:
    reply: Reply
    text: str


@dataclass(frozen=True)
class ReplyWritten:
    """The model has finished, failed or been stopped. Told once of each reply that started."""

    reply: Reply


@dataclass(frozen=True)
class ReplyEnded:
    """Its speech is over too, and its `message` has been cut to what was heard."""

    reply: Reply


@dataclass(frozen=True)
class ReplyTimed:
    """What the caller waited for after their last sound, in turn. Work done meanwhile is free."""

    reply: Reply
    end_of_turn_ms: int
    transcript_ms: int
    first_token_ms: int
    first_audio_ms: int


AgentNews = (
    ItemAdded
    | ItemForgotten
    | ReplyStarted
    | ReplyWrote
    | ReplyWritten
    | ReplyEnded
    | ReplyTimed
    | AgentError
)
