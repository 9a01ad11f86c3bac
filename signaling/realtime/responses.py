"""A session's responses, and the output audio buffer that they play through.

Over WebRTC the server plays the audio, so a response is done once it is written, and events of the
buffer tell the rest. Over a WebSocket the audio is part of the response, and it is done with that.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from media_server.agent.history import Item
from media_server.agent.replies import CUTTERS
from media_server.agent.reply import (
    Reply,
    ReplyEnded,
    ReplyOptions,
    ReplyStarted,
    ReplyWritten,
    ReplyWrote,
)
from media_server.call.call import Call
from media_server.call.leg import Event, QueueingLeg
from media_server.call.messages import Interrupt
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError
from signaling.realtime.client_events import ResponseOrder
from signaling.realtime.conversation import Conversation, Emit
from signaling.realtime.fields import Json
from signaling.realtime.response import Response
from signaling.realtime.settings import PCM_RATE, RealtimeSession

ReplyNews = ReplyStarted | ReplyWrote | ReplyWritten | ReplyEnded


class Responses:
    def __init__(
        self,
        call: Call,
        settings: Callable[[], RealtimeSession],
        conversation: Conversation,
        emit: Emit,
    ) -> None:
        self._call = call
        self._agent = call.agent
        self._settings = settings
        self._conversation = conversation
        self._emit = emit
        self._sends_audio = isinstance(call.leg, QueueingLeg)
        # By id and oldest first, until they are done and their speech has ended.
        self._live: dict[str, Response] = {}
        # What a client has asked for, while the agent starts on it.
        self._order: ResponseOrder | None = None
        # The one whose speech has started and not ended, and the last to have been in that place.
        self._sounding: Response | None = None
        self._last_sounded_id: str | None = None
        self._sent_samples: WeakKeyDictionary[Item, int] = WeakKeyDictionary()

    def create(self, order: ResponseOrder, context: Sequence[Item] | None) -> None:
        order, aside = order.within(self._settings()), order.conversation == "none"
        if not aside and (active := self._active()):
            problem = f"the response {active.reply.id} is in progress; wait for it, or cancel it"
            raise ApiError("conversation_already_has_active_response", problem)
        manner = replace(order.applied_to(self._agent.manner), voice=order.audio.output.voice)
        self._order = order
        try:
            self._agent.respond(manner, context, aside=aside)
        finally:
            self._order = None

    def cancel(self, id: str | None) -> None:
        response = self._live.get(id) if id else self._active()
        if response is None or response.is_done:
            # LiveKit knows this error by its first two words.
            problem = "Cancellation failed: there is no such response in progress"
            raise ApiError("response_cancel_not_active", problem)
        self._stop(response)

    def clear_audio(self) -> None:
        """It is always answered, if there has been any audio to speak of."""
        announces_itself = self._sounding and not self._sends_audio
        for response in reversed(list(self._live.values())):
            if response.reply.speaking or response is self._sounding:
                self._stop(response)
        if self._last_sounded_id and not announces_itself:
            self._emit("output_audio_buffer.cleared", response_id=self._last_sounded_id)

    def truncate(self, item: Item, ms: int) -> None:
        if not (item.kind == "assistant" and item.spoken):
            problem = "only an assistant's message in audio can be truncated"
            raise ApiError("unsupported_content_type", problem, "item_id")
        sent_ms = self._sent_samples.get(item, 0) * 1000 // PCM_RATE
        if self._sends_audio and ms > sent_ms:
            problem = f"audio_end_ms: the item has only {sent_ms} ms of audio"
            raise ApiError("invalid_value", problem, "audio_end_ms")
        self.stop_making(item)
        item.truncate(ms)
        self._conversation.truncated(item, ms)

    def stop_making(self, item: Item) -> None:
        if response := next((r for r in self._live.values() if item in r.reply.output), None):
            self._stop(response)

    def audio_delta(self, pcm: Pcm) -> Json:
        """For the next packet of the call's speech."""
        if self._sounding is None:
            id = self._call.describe()["speech"]["id"]
            self._sounding, self._last_sounded_id = self._live.get(id) or self._adopt_say(id), id
        message = self._sounding.reply.message
        assert message
        self._sent_samples[message] = self._sent_samples.get(message, 0) + len(pcm)
        return self._sounding.audio_delta(pcm)

    def follow(self, news: ReplyNews) -> None:
        reply = news.reply
        if isinstance(news, ReplyStarted):
            order = self._order or ResponseOrder().within(self._settings())
            self._live[reply.id] = Response(reply, order, self._conversation, self._emit)
        response = self._live[reply.id]
        response.has_ended |= isinstance(news, ReplyEnded)
        response.is_over |= isinstance(news, ReplyEnded if self._sends_audio else ReplyWritten)
        self._catch_up()
        if isinstance(news, ReplyEnded):
            self._end_audio(response)

    def follow_speech(self, event: Event) -> None:
        if (response := self._live.get(event["id"])) is None:
            return
        reply = response.reply
        if event["type"] == "speech.started" and not self._sends_audio:
            self._sounding, self._last_sounded_id = response, reply.id
            self._emit("output_audio_buffer.started", response_id=reply.id)
        elif event["type"] == "speech.ended":
            response.played_ms = event["played_ms"]
            if reply.message and reply not in self._agent.replies.live:  # a back end's `say`
                reply.text = reply.message.text = event["heard_text"]
                reply.told_chars = len(reply.text)
                reply.cut_by = CUTTERS.get(event["reason"])
                self.follow(ReplyEnded(reply))

    def is_only_speaking(self, id: str | None) -> bool:
        """Whether that response is done, so that it can no longer tell of a failure itself."""
        return id in self._live and self._live[id].is_done

    def _active(self) -> Response | None:
        """The one that is writing to the conversation, as far as the client knows."""
        return next((r for r in self._live.values() if not (r.is_done or r.reply.aside)), None)

    def _stop(self, response: Response) -> None:
        if response.reply in self._agent.replies.live:
            self._agent.replies.stop(response.reply, "client")
        elif not response.has_ended:  # a back end's `say`
            self._call.handle(Interrupt())

    def _catch_up(self) -> None:
        """The agent may start on a reply while the last is still sent. A client expects no such."""
        for id, response in list(self._live.items()):
            if not response.is_done and (response.reply.aside or response is self._active()):
                response.catch_up()
            if response.is_done and response.has_ended:
                del self._live[id]

    def _end_audio(self, response: Response) -> None:
        reply, has_sounded = response.reply, response is self._sounding
        if has_sounded:
            self._sounding = None
        if self._sends_audio or not (reply.message and reply.manner.speaks):
            return
        if has_sounded:
            ending = "cleared" if reply.cut_by else "stopped"
            self._emit(f"output_audio_buffer.{ending}", response_id=reply.id)
        if reply.cut_by or reply.message.text != reply.text:
            self._conversation.truncated(reply.message, response.played_ms)

    def _adopt_say(self, id: str) -> Response:
        """A back end's `say` is no reply, but a WebSocket can carry audio only in a response."""
        message = Item("assistant", "", spoken=True)
        self.follow(
            ReplyStarted(Reply(ReplyOptions(), id, aside=True, message=message, output=[message]))
        )
        return self._live[id]
