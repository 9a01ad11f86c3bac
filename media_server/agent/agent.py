"""Decides when to reply: after the caller's words, a tool's result, or a false alarm."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from chat_engine.interface import ChatModel
from media_server.agent.history import Item
from media_server.agent.replies import Replies
from media_server.agent.reply import AgentError, AgentNews, ItemAdded, Reply, ReplyOptions
from media_server.call.leg import Event
from media_server.playout.speech_queue import SpeechQueue
from media_server.turns.listener import Listener
from media_server.turns.transcriber import (
    TurnDrafted,
    TurnNews,
    TurnResumed,
    TurnTranscribed,
    UserTurn,
)
from sayline_core.errors import ApiError
from sayline_core.tasks import Tasks

TOOL_TIMEOUT_S = 15.0
_MAX_LIVE_REPLIES = 8
# A model that calls tools this often in a row must then make do with what it has.
_MAX_TOOL_ROUNDS = 8


@dataclass(frozen=True)
class AgentConfig:
    """How a server's calls answer."""

    chat_model: ChatModel | None = None
    # What a call starts with.
    enabled: bool = False
    manner: ReplyOptions = field(default_factory=ReplyOptions)
    greeting: str | None = None


class Agent:
    def __init__(
        self,
        agent_config: AgentConfig,
        speaker: SpeechQueue,
        listener: Listener,
        tasks: Tasks,
        tell: Callable[[AgentNews], None],
    ) -> None:
        self.manner = agent_config.manner
        self.enabled = False
        # A Realtime client may want to ask for each reply, and always does after a tool's result.
        self.answers_turns = self.answers_tools = True
        self.replies = Replies(
            agent_config.chat_model, speaker, listener.turn_transcriber, tasks, self._notice
        )
        self.history = self.replies.history
        self._listener = listener
        self._tasks = tasks
        self._tell = tell
        # Whether a reply is due as soon as the floor is free, and what is known of why.
        self._owes = False
        self._user_turn: UserTurn | None = None
        self._trouble: AgentError | None = None
        # Whether the caller's latest sound has stopped a reply, until its words are known.
        self._interrupted = False
        self._awaited_tools: dict[str, asyncio.Task[None]] = {}
        self._tool_rounds = 0

    @property
    def draft(self) -> Reply | None:
        return next((reply for reply in self.replies.live if reply.draft), None)

    @property
    def writing(self) -> Reply | None:
        """The reply that is being written into the history, if any. There is one at a time."""
        live = self.replies.live
        return next((r for r in live if r.writing and not (r.aside or r.draft)), None)

    def respond(
        self,
        manner: ReplyOptions | None = None,
        context: Sequence[Item] | None = None,
        *,
        aside: bool = False,
    ) -> Reply:
        """Start a reply now. `ReplyStarted` is told before this returns."""
        if self.writing and not aside:
            raise ApiError("reply_in_progress", "a reply is still being written")
        if len(self.replies.live) >= _MAX_LIVE_REPLIES:
            raise ApiError("queue_full", f"{_MAX_LIVE_REPLIES} replies are already under way")
        self._drop_draft()
        self._owes &= aside
        return self.replies.start(Reply(manner or self.manner, context=context, aside=aside))

    def ask(self, text: str) -> None:
        """A turn that was typed."""
        self.stop("client")
        self.replies.remember(Item("user", text))
        self._owe()

    def give_result(self, tool_call_id: str, output: str) -> None:
        if (timer := self._awaited_tools.pop(tool_call_id, None)) is None:
            raise ApiError("invalid_request", "no tool call with that id is waiting", "id")
        timer.cancel()
        self.replies.remember(Item("tool_result", output, tool_call_id=tool_call_id))
        if not self._awaited_tools:
            self._tool_rounds += 1
            self._owes = True
            self._answer_if_due()

    def stop(self, by: Literal["caller", "client"]) -> None:
        """Every reply, but for those in text that are no part of the conversation."""
        if by == "client":
            self._owes = self._interrupted = False
        for reply in reversed(self.replies.live[:]):
            if reply.manner.speaks or not reply.aside:
                self._interrupted |= by == "caller" and not (reply.draft or reply.cut_by)
                self.replies.stop(reply, by)

    def switch(self, on: bool) -> None:
        self.enabled = on
        if not on:
            self.stop("client")
            while self._awaited_tools:
                self._awaited_tools.popitem()[1].cancel()

    def retire(self) -> None:
        """Make no more replies, but let what has been written be said."""
        self.enabled = False
        self._drop_draft()
        if self.writing:
            self.replies.wind_up(self.writing)

    def follow(self, news: TurnNews) -> None:
        if not self.enabled:
            return
        match news:
            case TurnDrafted(user_turn, text) if self.answers_turns and self._is_free_to_draft():
                prompt = self.manner.prompt([*self.history.items, Item("user", text)])
                self.replies.start(
                    Reply(self.manner, draft=True, user_turn=user_turn, prompt=prompt)
                )
            case TurnResumed():
                self._drop_draft()
            case TurnTranscribed(user_turn):
                self._take(user_turn)

    def follow_speech(self, event: Event) -> None:
        if reply := next((r for r in self.replies.live if r.id == event.get("id")), None):
            if reply.draft and event["type"] == "speech.ended":
                reply.cut_by = "client"  # it is made again if the turn does end
            self.replies.follow_speech(reply, event)
        elif self.enabled and event["type"] == "speech.ended" and event["heard_text"]:
            self.replies.remember(Item("assistant", event["heard_text"], spoken=True))

    def tick(self) -> None:
        """One packet time has passed, and the floor may have come free."""
        if self._owes:
            self._answer_if_due()

    def _take(self, user_turn: UserTurn) -> None:
        interrupted, self._interrupted = self._interrupted, False
        if user_turn.by_hand:
            if item := self.history.find(user_turn.id):
                item.text = user_turn.text
        elif user_turn.text:
            self.replies.remember(Item("user", user_turn.text, user_turn.id, spoken=True))
        if user_turn.by_hand or not self.answers_turns:
            return
        if user_turn.text or user_turn.problem:
            self._owe(user_turn)
        elif interrupted and not self._awaited_tools:  # by a cough, as it turns out
            self._owes = True
            self._answer_if_due()

    def _owe(self, user_turn: UserTurn | None = None) -> None:
        self._owes, self._user_turn, self._tool_rounds = True, user_turn, 0
        problem = user_turn and user_turn.problem
        self._trouble = AgentError("transcription_failed", problem) if problem else None
        self._answer_if_due()

    def _answer_if_due(self) -> None:
        listener, live = self._listener, self.replies.live
        busy = listener.turns.in_turn or listener.turn_transcriber.busy or self.writing
        if busy or not (self.enabled and self._owes) or len(live) >= _MAX_LIVE_REPLIES:
            return
        manner, items = self.manner, self.history.items[:]
        if self._tool_rounds >= _MAX_TOOL_ROUNDS:
            manner = replace(manner, tool_choice="none")
        while items and items[-1].kind == "assistant":  # or the model would have nothing to answer
            items.pop()
        reply = Reply(manner, user_turn=self._user_turn, prompt=manner.prompt(items))
        reply.trouble = self._trouble
        self._owes, self._user_turn, self._trouble = False, None, None
        draft = self.draft
        if draft and (draft.prompt, draft.manner) == (reply.prompt, manner) and not reply.trouble:
            self.replies.adopt(draft)
        else:
            self._drop_draft()
            self.replies.start(reply)

    def _is_free_to_draft(self) -> bool:
        """A draft holds the voice, so there must be nothing else for that to say."""
        return self.replies.is_silent and not self._listener.turn_transcriber.busy

    def _drop_draft(self) -> None:
        if draft := self.draft:
            self.replies.stop(draft, "client")

    def _notice(self, news: AgentNews) -> None:
        match news:
            case ItemAdded(Item(kind="tool_call") as call, Reply()) if self.answers_tools:
                timer = self._tasks.start(self._give_up_on(call), "tool")
                self._awaited_tools[call.tool_call_id] = timer
        self._tell(news)

    async def _give_up_on(self, call: Item) -> None:
        await asyncio.sleep(TOOL_TIMEOUT_S)
        problem = f"{call.tool_name} gave no result in {TOOL_TIMEOUT_S:g} s"
        self._tell(AgentError("tool_timeout", problem))
        self.give_result(call.tool_call_id, f"Error: {problem}.")
