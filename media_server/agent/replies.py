"""Takes each reply from the chat model to the voice, and keeps what was heard of it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from itertools import accumulate, pairwise
from typing import Literal

from chat_engine.interface import ChatError, ChatModel, Finish, ToolCall
from media_server.agent.history import History, Item
from media_server.agent.reply import (
    AgentError,
    AgentNews,
    ItemAdded,
    ItemForgotten,
    Reply,
    ReplyEnded,
    ReplyStarted,
    ReplyTimed,
    ReplyWritten,
    ReplyWrote,
)
from media_server.call.leg import Event
from media_server.call.messages import Say
from media_server.playout.speech_queue import MAX_UTTERANCE_CHARS, SpeechQueue
from media_server.turns.transcriber import TurnTranscriber
from sayline_core.errors import ApiError, EngineError
from sayline_core.tasks import Tasks

logger = logging.getLogger(__name__)

_MAX_TOOL_CALLS = 16


class Replies:
    def __init__(
        self,
        chat_model: ChatModel | None,
        speaker: SpeechQueue,
        turn_transcriber: TurnTranscriber,
        tasks: Tasks,
        tell: Callable[[AgentNews], None],
    ) -> None:
        self.history = History()
        # Those that have not ended, oldest first.
        self.live: list[Reply] = []
        self._chat_model = chat_model
        self._speaker = speaker
        self._turn_transcriber = turn_transcriber
        self._tasks = tasks
        self._tell = tell

    @property
    def is_silent(self) -> bool:
        return not self.live and self._speaker.idle

    def remember(self, item: Item, index: int | None = None, reply: Reply | None = None) -> None:
        forgotten = [] if reply and reply.aside else self.history.add(item, index)
        self._tell(ItemAdded(item, reply))
        for old in forgotten:
            self._tell(ItemForgotten(old))

    def start(self, reply: Reply) -> Reply:
        """One that starts with `trouble` only says the fallback."""
        self.live.append(reply)
        reply.task = self._tasks.start(self._write(reply), reply.id)
        if not reply.draft:
            self._tell(ReplyStarted(reply))
        return reply

    def adopt(self, draft: Reply) -> None:
        draft.draft = False
        self._tell(ReplyStarted(draft))
        self._tell_text(draft)
        if not draft.writing:
            self._tell_written(draft)
            self._end_if_over(draft)

    def stop(self, reply: Reply, by: Literal["caller", "client"]) -> None:
        """The caller's barge-in ends the speech itself, with a reason of its own."""
        reply.cut_by = reply.cut_by or by
        self._stop_writing(reply)
        if reply.speaking and (by == "client" or reply.draft):
            self._speaker.cancel(reply.id)
        self._end_if_over(reply)

    def wind_up(self, reply: Reply) -> None:
        self._stop_writing(reply)
        self._end_if_over(reply)

    def follow_speech(self, reply: Reply, event: Event) -> None:
        message = reply.message
        if event["type"] == "speech.started":
            self._time(reply)
        elif event["type"] == "speech.word" and message:
            chars = message.words[-1][1] if message.words else 0
            message.words.append((event["played_ms"], chars + len(event["text"])))
        elif event["type"] == "speech.ended":
            reply.speaking = False
            if event["reason"] != "completed":
                reply.cut_by = reply.cut_by or CUTTERS.get(event["reason"])
                if not reply.cut_by:
                    reply.trouble = AgentError("reply_failed", "the reply could not be spoken")
            self._stop_writing(reply)
            if message:
                message.text = message.text[: len(event["heard_text"])]
            self._end_if_over(reply)

    async def _write(self, reply: Reply) -> None:
        try:
            if not reply.trouble:
                await self._ask_model(reply)
        except TimeoutError:
            problem = f"the chat model was silent for {reply.manner.timeout_s:g} s"
            reply.trouble = AgentError("reply_failed", problem)
        except ChatError as error:
            reply.trouble = AgentError("reply_failed", str(error))
        if reply.trouble:
            reply.tool_calls.clear()
            self._add_text(reply, f" {reply.manner.fallback}")
        reply.task = None
        self.wind_up(reply)

    async def _ask_model(self, reply: Reply) -> None:
        assert self._chat_model
        if not reply.prompt:
            await self._turn_transcriber.catch_up()
            items = self.history.items if reply.context is None else reply.context
            reply.prompt = reply.manner.prompt(items)
        loop, timeout_s = asyncio.get_running_loop(), reply.manner.timeout_s
        parts = self._chat_model.respond(reply.prompt)
        async with asyncio.timeout(timeout_s) as deadline, aclosing(parts):
            async for part in parts:
                deadline.reschedule(loop.time() + timeout_s)
                if isinstance(part, Finish):
                    reply.finish = part
                elif isinstance(part, ToolCall):
                    reply.tool_calls += [part][: _MAX_TOOL_CALLS - len(reply.tool_calls)]
                elif not self._add_text(reply, part):
                    reply.finish = Finish(cut_short=True)
                    return
        if not (reply.text or reply.tool_calls):
            raise ChatError("the chat model's reply was empty")

    def _add_text(self, reply: Reply, text: str) -> bool:
        """False if no more can be taken."""
        text = text if reply.text else text.lstrip()
        if len(reply.text) + len(text) > MAX_UTTERANCE_CHARS:
            return False
        if text and reply.manner.speaks:
            try:
                self._speaker.say(Say(id=reply.id, text=text, more=True, voice=reply.manner.voice))
            except (ApiError, EngineError) as error:
                if not reply.speaking:
                    reply.trouble = AgentError("reply_failed", f"it could not be spoken: {error}")
                return False
            reply.speaking = True
        if text:
            reply.first_token_at = reply.first_token_at or time.monotonic()
            reply.text += text
            self._tell_text(reply)
        return True

    def _stop_writing(self, reply: Reply) -> None:
        if not reply.writing:
            return
        reply.writing = False
        if reply.task:
            reply.task.cancel()
            reply.tool_calls.clear()
        if reply.text and reply.manner.speaks:
            with suppress(ApiError):  # a hang-up has ended its text already
                self._speaker.say(Say(id=reply.id))
        if not reply.draft:
            self._tell_written(reply)

    def _tell_text(self, reply: Reply) -> None:
        if reply.draft or not (text := reply.text[reply.told_chars :]):
            return
        if not reply.message:
            reply.message = Item("assistant", "", spoken=reply.manner.speaks, status="in_progress")
            self._put_out(reply, reply.message)
        reply.message.text += text
        reply.told_chars = len(reply.text)
        self._tell(ReplyWrote(reply, text))

    def _tell_written(self, reply: Reply) -> None:
        for call in reply.tool_calls:
            item = Item("tool_call", call.arguments, tool_call_id=call.id, tool_name=call.name)
            self._put_out(reply, item)
        if reply.trouble:
            # As an exception, so that the log withholds what it quotes.
            logger.warning("A reply failed: %s", ChatError(reply.trouble.message))
            self._tell(reply.trouble)
        self._tell(ReplyWritten(reply))

    def _put_out(self, reply: Reply, item: Item) -> None:
        reply.output.append(item)
        self.remember(item, reply=reply)

    def _end_if_over(self, reply: Reply) -> None:
        waits = reply.draft and not reply.cut_by
        if reply.writing or reply.speaking or waits or reply not in self.live:
            return
        self.live.remove(reply)
        if reply.message:
            whole = not (reply.cut_by or reply.trouble or reply.finish.cut_short)
            reply.message.status = "completed" if whole else "incomplete"
        if not reply.draft:
            self._tell(ReplyEnded(reply))

    def _time(self, reply: Reply) -> None:
        if (user_turn := reply.user_turn) and reply.first_token_at:
            moments = [user_turn.last_sound_at, user_turn.ended_at, user_turn.transcribed_at]
            moments += [reply.first_token_at, time.monotonic()]
            stages = pairwise(accumulate(moments, max))
            self._tell(ReplyTimed(reply, *(round((end - start) * 1000) for start, end in stages)))


CUTTERS: dict[str, Literal["caller", "client"]] = {"barge_in": "caller", "cancelled": "client"}
