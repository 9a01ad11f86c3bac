"""A session's responses, and the output audio buffer that they play through.

Over WebRTC the server plays the audio, so a response is done once it is written, and events of the
buffer tell the rest. Over a WebSocket the audio is part of the response, and it is done with that.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from media_server.agent.history import Item
from media_server.call.call import Call
from media_server.call.events import ReplyEnded, ReplyEvent, ReplyStarted, ReplyWritten
from media_server.call.leg import QueueingLeg
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError
from signaling.realtime.client_events import ResponseParams
from signaling.realtime.conversation import ClientConversation, Emit
from signaling.realtime.fields import Json
from signaling.realtime.response import Response
from signaling.realtime.settings import PCM_RATE, RealtimeSession


class Responses:
    def __init__(
        self,
        call: Call,
        settings: Callable[[], RealtimeSession],
        conversation: ClientConversation,
        emit: Emit,
    ) -> None:
        self._call = call
        self._settings = settings
        self._conversation = conversation
        self._emit = emit
        self._sends_audio = isinstance(call.leg, QueueingLeg)
        # By id and oldest first, until they are done and their speech has ended.
        self._live: dict[str, Response] = {}
        # What a client has asked for, while the agent starts on it.
        self._params: ResponseParams | None = None
        # The one whose speech has started and not ended, and the last to have been in that place.
        self._sounding: Response | None = None
        self._last_sounded_id: str | None = None
        self._sent_samples: WeakKeyDictionary[Item, int] = WeakKeyDictionary()

    def create(self, params: ResponseParams, context: Sequence[Item] | None) -> None:
        params, aside = params.within(self._settings()), params.conversation == "none"
        if not aside and (active := self._active()):
            problem = f"the response {active.reply.id} is in progress; wait for it, or cancel it"
            raise ApiError("conversation_already_has_active_response", problem)
        options = params.applied_to(self._call.conversation.reply_options)
        options = replace(options, voice=params.audio.output.voice)
        self._params = params
        try:
            self._call.conversation.respond(options, context, aside=aside)
        finally:
            self._params = None

    def cancel(self, id: str | None) -> None:
        response = self._live.get(id) if id else self._active()
        if response is None or response.is_done:
            # LiveKit knows this error by its first two words.
            problem = "Cancellation failed: there is no such response in progress"
            raise ApiError("response_cancel_not_active", problem)
        self._call.conversation.stop(response.reply)

    def clear_audio(self) -> None:
        """The client gets `output_audio_buffer.cleared` if any response has ever had audio."""
        announces_itself = self._sounding and not self._sends_audio
        for response in reversed(list(self._live.values())):
            if response.reply.speaking or response is self._sounding:
                self._call.conversation.stop(response.reply)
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
        self._call.conversation.truncate(item, ms)
        self._conversation.truncated(item, ms)

    def audio_delta(self, pcm: Pcm) -> Json:
        """The fields of the event that carries the next audio of the call's speech."""
        if self._sounding is None:
            id = self._call.conversation.playing_reply().id
            self._sounding, self._last_sounded_id = self._live[id], id
        message = self._sounding.reply.message
        assert message
        self._sent_samples[message] = self._sent_samples.get(message, 0) + len(pcm)
        return self._sounding.audio_delta(pcm)

    def on_reply_event(self, event: ReplyEvent) -> None:
        reply = event.reply
        if isinstance(event, ReplyStarted):
            params = self._params or ResponseParams().within(self._settings())
            self._live[reply.id] = Response(reply, params, self._conversation, self._emit)
        response = self._live[reply.id]
        response.has_ended |= isinstance(event, ReplyEnded)
        response.is_over |= isinstance(event, ReplyEnded if self._sends_audio else ReplyWritten)
        self._catch_up()
        if isinstance(event, ReplyEnded):
            self._end_audio(response)

    def on_speech_started(self, id: str) -> None:
        if id in self._live and not self._sends_audio:
            self._sounding, self._last_sounded_id = self._live[id], id
            self._emit("output_audio_buffer.started", response_id=id)

    def is_only_speaking(self, id: str | None) -> bool:
        """Whether that response is done, so that it can no longer tell of a failure itself."""
        return id in self._live and self._live[id].is_done

    def _active(self) -> Response | None:
        """The one that is writing to the conversation, as far as the client knows."""
        return next((r for r in self._live.values() if not (r.is_done or r.reply.aside)), None)

    def _catch_up(self) -> None:
        """The agent's replies may overlap, but a client expects one response after another."""
        for id, response in list(self._live.items()):
            if not response.is_done and (response.reply.aside or response is self._active()):
                response.catch_up()
            if response.is_done and response.has_ended:
                del self._live[id]

    def _end_audio(self, response: Response) -> None:
        reply, has_sounded = response.reply, response is self._sounding
        if has_sounded:
            self._sounding = None
        if self._sends_audio or not (reply.message and reply.options.speaks):
            return
        if has_sounded:
            ending = "cleared" if reply.cut_by else "stopped"
            self._emit(f"output_audio_buffer.{ending}", response_id=reply.id)
        if reply.cut_by or reply.message.text != reply.text:
            self._conversation.truncated(reply.message, reply.played_ms)
