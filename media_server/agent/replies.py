"""Takes each reply from the chat model to the voice, and keeps what was heard of it."""

import asyncio
import logging
from contextlib import aclosing, suppress
from itertools import accumulate, pairwise
from typing import Literal

from chat_engine.interface import ChatError, ChatModel, Finish, ToolCall
from media_server.agent.history import History, Item
from media_server.agent.reply import AgentError, Reply, ReplyOptions
from media_server.call.clock import now
from media_server.call.events import (
    ErrorReported,
    ItemAdded,
    ItemForgotten,
    OnEvent,
    ReplyEnded,
    ReplyStarted,
    ReplyTextAdded,
    ReplyTimed,
    ReplyWritten,
    SpeechEnded,
    SpeechEvent,
    SpeechStarted,
    SpeechWord,
)
from media_server.call.messages import Say
from media_server.playout.speech_queue import MAX_UTTERANCE_CHARS, SpeechQueue
from media_server.turns.transcriber import TurnTranscriber
from sayline_core.errors import ApiError, EngineError
from sayline_core.tasks import Tasks

logger = logging.getLogger(__name__)

_MAX_TOOL_CALLS = 16
_CUT_BY: dict[str, Literal["caller", "client"]] = {"barge_in": "caller", "cancelled": "client"}


class Replies:
    def __init__(
        self,
        chat_model: ChatModel | None,
        speech_queue: SpeechQueue,
        turn_transcriber: TurnTranscriber,
        tasks: Tasks,
        emit: OnEvent,
    ) -> None:
        self.history = History()
        # The replies that have not ended, oldest first.
        self.live: list[Reply] = []
        self.presented_say: Reply | None = None
        self._chat_model = chat_model
        self._speech_queue = speech_queue
        self._turn_transcriber = turn_transcriber
        self._tasks = tasks
        self._emit = emit

    @property
    def is_silent(self) -> bool:
        return not self.live and self._speech_queue.idle

    def find(self, id: str) -> Reply | None:
        return next((reply for reply in self.live if reply.id == id), None)

    def remember(self, item: Item, index: int | None = None, reply: Reply | None = None) -> None:
        forgotten = [] if reply and reply.aside else self.history.add(item, index)
        self._emit(ItemAdded(item, reply))
        for old in forgotten:
            self._emit(ItemForgotten(old))

    def start(self, reply: Reply) -> Reply:
        """A reply that starts with an `error` only says the fallback."""
        self.live.append(reply)
        reply.task = self._tasks.start(self._write(reply), reply.id)
        if not reply.draft:
            self._emit(ReplyStarted(reply))
        return reply

    def adopt(self, draft: Reply) -> None:
        draft.draft = False
        self._emit(ReplyStarted(draft))
        self._emit_text(draft)
        if not draft.writing:
            self._emit_written(draft)
            self._end_if_over(draft)

    def stop(self, reply: Reply, by: Literal["caller", "client"]) -> None:
        """The caller's barge-in ends the speech itself, with a reason of its own."""
        reply.cut_by = reply.cut_by or by
        self._stop_writing(reply)
        if reply.speaking and (by == "client" or reply.draft):
            self._speech_queue.cancel(reply.id)
        self._end_if_over(reply)

    def finish_writing(self, reply: Reply) -> None:
        self._stop_writing(reply)
        self._end_if_over(reply)

    def present_say(self, id: str) -> Reply:
        """Emit a reply's events for a `say`, for a protocol that has audio only within replies."""
        message = Item("assistant", "", spoken=True)
        reply = Reply(ReplyOptions(), id, aside=True, message=message, output=[message])
        self.presented_say = reply
        self._emit(ReplyStarted(reply))
        return reply

    def end_say(self, event: SpeechEnded) -> None:
        if (reply := self.presented_say) and reply.message and reply.id == event.id:
            self.presented_say = None
            reply.text = reply.message.text = event.heard_text
            reply.emitted_chars, reply.cut_by = len(reply.text), _CUT_BY.get(event.reason)
            self._emit(ReplyEnded(reply))

    def on_speech_event(self, reply: Reply, event: SpeechEvent) -> None:
        message = reply.message
        match event:
            case SpeechStarted():
                self._emit_timing(reply)
            case SpeechWord() if message:
                chars = message.words[-1][1] if message.words else 0
                message.words.append((event.played_ms, chars + len(event.text)))
            case SpeechEnded():
                reply.speaking, reply.played_ms = False, event.played_ms
                if reply.draft:
                    reply.cut_by = "client"  # the reply is made again if the turn does end
                if event.reason != "completed":
                    reply.cut_by = reply.cut_by or _CUT_BY.get(event.reason)
                    if not reply.cut_by:
                        reply.error = AgentError("reply_failed", "the reply could not be spoken")
                self._stop_writing(reply)
                if message:
                    message.text = message.text[: len(event.heard_text)]
                self._end_if_over(reply)

    async def _write(self, reply: Reply) -> None:
        try:
            if not reply.error:
                await self._ask_model(reply)
        except TimeoutError:
            problem = f"the chat model was silent for {reply.options.timeout_s:g} s"
            reply.error = AgentError("reply_failed", problem)
        except ChatError as error:
            reply.error = AgentError("reply_failed", str(error))
        if reply.error:
            reply.tool_calls.clear()
            self._add_text(reply, f" {reply.options.fallback}")
        reply.task = None
        self.finish_writing(reply)

    async def _ask_model(self, reply: Reply) -> None:
        assert self._chat_model
        if not reply.prompt:
            await self._turn_transcriber.catch_up()
            items = self.history.items if reply.context is None else reply.context
            reply.prompt = reply.options.prompt(items)
        timeout_s = reply.options.timeout_s
        parts = self._chat_model.respond(reply.prompt)
        async with asyncio.timeout(timeout_s) as deadline, aclosing(parts):
            async for part in parts:
                deadline.reschedule(now() + timeout_s)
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
        """Returns False if the reply can take no more text."""
        text = text if reply.text else text.lstrip()
        if len(reply.text) + len(text) > MAX_UTTERANCE_CHARS:
            return False
        if text and reply.options.speaks:
            try:
                self._speech_queue.say(
                    Say(id=reply.id, text=text, more=True, voice=reply.options.voice)
                )
            except (ApiError, EngineError) as error:
                if not reply.speaking:
                    reply.error = AgentError("reply_failed", f"it could not be spoken: {error}")
                return False
            reply.speaking = True
        if text:
            reply.first_token_at = reply.first_token_at or now()
            reply.text += text
            self._emit_text(reply)
        return True

    def _stop_writing(self, reply: Reply) -> None:
        if not reply.writing:
            return
        reply.writing = False
        if reply.task:
            reply.task.cancel()
            reply.tool_calls.clear()
        if reply.text and reply.options.speaks:
            with suppress(ApiError):  # a hang-up has ended its text already
                self._speech_queue.say(Say(id=reply.id))
        if not reply.draft:
            self._emit_written(reply)

    def _emit_text(self, reply: Reply) -> None:
        if reply.draft or not (text := reply.text[reply.emitted_chars :]):
            return
        if not reply.message:
            reply.message = Item("assistant", "", spoken=reply.options.speaks, status="in_progress")
            self._add_output(reply, reply.message)
        reply.message.text += text
        reply.emitted_chars = len(reply.text)
        self._emit(ReplyTextAdded(reply, text))

    def _emit_written(self, reply: Reply) -> None:
        for call in reply.tool_calls:
            item = Item("tool_call", call.arguments, tool_call_id=call.id, tool_name=call.name)
            self._add_output(reply, item)
        if reply.error:
            # As an exception, so that the log withholds what it quotes.
            logger.warning("A reply failed: %s", ChatError(reply.error.message))
            if reply.error.code != "transcription_failed":  # the transcriber has reported that
                self._emit(ErrorReported(reply.error.code, reply.error.message))
        self._emit(ReplyWritten(reply))

    def _add_output(self, reply: Reply, item: Item) -> None:
        reply.output.append(item)
        self.remember(item, reply=reply)

    def _end_if_over(self, reply: Reply) -> None:
        waits = reply.draft and not reply.cut_by
        if reply.writing or reply.speaking or waits or reply not in self.live:
            return
        self.live.remove(reply)
        if reply.message:
            whole = not (reply.cut_by or reply.error or reply.finish.cut_short)
            reply.message.status = "completed" if whole else "incomplete"
        if not reply.draft:
            self._emit(ReplyEnded(reply))

    def _emit_timing(self, reply: Reply) -> None:
        if (user_turn := reply.user_turn) and reply.first_token_at:
            moments = [user_turn.last_sound_at, user_turn.ended_at, user_turn.transcribed_at]
            moments += [reply.first_token_at, now()]
            stages = pairwise(accumulate(moments, max))
            self._emit(ReplyTimed(reply.id, *(round((b - a) * 1000) for a, b in stages)))
