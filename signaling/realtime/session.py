"""A Realtime session: it translates the clients' events for the call, and the call's for them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from media_server.agent.history import MAX_CHARS, MAX_TURN_CHARS, Item, new_id
from media_server.call.call import Call
from media_server.call.events import (
    CallerDtmf,
    CallerIdle,
    ErrorReported,
    Event,
    ItemAdded,
    ItemForgotten,
    ReplyEvent,
    SpeechStarted,
    TurnStarted,
    TurnStopped,
    TurnTranscribed,
)
from media_server.call.leg import QueueingLeg
from media_server.call.registry import Calls
from media_server.playout.speed import VariableSpeed
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError
from signaling.http.errors import describe
from signaling.realtime import client_events as client
from signaling.realtime.conversation import ClientConversation
from signaling.realtime.fields import Json
from signaling.realtime.input_audio import InputAudio
from signaling.realtime.items import NewItem, NewMessage, Reference, show
from signaling.realtime.large_messages import ClientMessage
from signaling.realtime.parsing import parse_json
from signaling.realtime.responses import Responses
from signaling.realtime.secret_holder import SecretHolder
from signaling.realtime.settings import RealtimeSession, check_voice

Send = Callable[[Json], None]

_MAX_EVENT_ID_CHARS = 512


def server_event(type: str, /, **fields: Any) -> Json:
    return {"type": type, "event_id": new_id("event"), **fields}


class Session:
    def __init__(
        self,
        call: Call,
        calls: Calls,
        voice: VariableSpeed,
        settings: RealtimeSession,
        holder: SecretHolder | None,
    ) -> None:
        self.call = call
        # The caller, if a client secret opened the session.
        self.holder = holder
        self.clients: list[Send] = []
        self._calls = calls
        self._voice = voice
        self._conversation = ClientConversation(call.conversation, self._emit)
        self._input = InputAudio(call, self._conversation, self._emit)
        self.responses = Responses(call, lambda: self._settings, self._conversation, self._emit)
        call.events.subscribe(self._on_event)
        self._apply(settings)

    def join(self, send: Send) -> None:
        self.clients.append(send)
        send(server_event("session.created", session=self._settings.describe(self.call.id)))

    async def take(
        self, message: ClientMessage, answer: Send, sender: SecretHolder | None = None
    ) -> None:
        """`answer` is for what concerns the sender alone. A refusal changes nothing.

        `sender` is None for a client that has a key.
        """
        event_id = None
        try:
            fields = await parse_json(message)
            if isinstance(given := fields.get("event_id"), str):
                event_id = given[:_MAX_EVENT_ID_CHARS]
            event = client.read_event(fields)
            # Audio comes all the time, and is no sign that anyone is there.
            if isinstance(event, client.AppendAudio) or self.call.count_message():
                await self._handle(event, answer, sender)
        except ApiError as error:
            answer(server_event("error", error=describe(error) | {"event_id": event_id}))

    async def _handle(
        self, event: client.ClientEvent, answer: Send, sender: SecretHolder | None
    ) -> None:
        conversation = self._conversation
        self.call.refuse_if_ending()
        match event:
            case client.UpdateSession():
                self._apply(self._settings.updated(event.session, self._calls))
                if self.holder and "instructions" in event.session.model_fields_set:
                    self.holder.wrote_instructions = sender is not None
                self._emit("session.updated", session=self._settings.describe(self.call.id))
            case client.AppendAudio() if not isinstance(self.call.leg, QueueingLeg):
                raise ApiError("invalid_event", "over WebRTC, audio goes on the track", "type")
            case client.AppendAudio():
                length_s = self._input.length_s([event.audio])
                if sender:
                    sender.spend(audio_s=length_s)
                await self._input.append(event.audio)
            case client.CommitAudio():
                if sender:
                    sender.spend(clips=1)
                self._input.commit()
            case client.ClearInput():
                self._input.clear()
            case client.CreateItem():
                await self._create_item(event, sender)
            case client.RetrieveItem():
                item = conversation.find(event.item_id, code="item_retrieve_invalid_item_id")
                answer(server_event("conversation.item.retrieved", item=show(item)))
            case client.TruncateItem() if conversation.is_forgotten(event.item_id):
                answer(server_event("conversation.item.truncated", **event.model_dump()))
            case client.TruncateItem():
                item = conversation.find(event.item_id, code="item_truncate_invalid_item_id")
                self.responses.truncate(item, event.audio_end_ms)
            case client.DeleteItem() if conversation.is_forgotten(event.item_id):
                conversation.forgotten_ids.remove(event.item_id)
                answer(server_event("conversation.item.deleted", item_id=event.item_id))
            case client.DeleteItem():
                item = conversation.find(event.item_id, code="item_delete_invalid_item_id")
                self.call.conversation.remove(item)
                conversation.deleted(item)
            case client.CreateResponse():
                await self._create_response(event.response, sender)
            case client.CancelResponse():
                self.responses.cancel(event.response_id)
            case client.ClearOutput():
                self.responses.clear_audio()

    def _apply(self, settings: RealtimeSession) -> None:
        agent_config = settings.agent_config(self._calls.agent_config)
        self.call.configure(settings.configure_message(), agent_config, settings.input_options())
        self._settings = settings
        self._input.configure(settings.audio.input)
        self._voice.speed = settings.audio.output.speed

    async def _create_item(self, event: client.CreateItem, sender: SecretHolder | None) -> None:
        ((item, pcm),) = await self._read_all([event.item], sender)
        index = self._conversation.place_for(item, event.previous_item_id)
        if sender:
            sender.own_items.add(item)
        self.call.conversation.add(item, index)
        if pcm is not None:
            self._input.transcribe(pcm, item)

    async def _create_response(
        self, params: client.ResponseParams, sender: SecretHolder | None
    ) -> None:
        check_voice(params.audio.output.voice, self._voice)
        params.check_size("response")
        given = await self._read_all(params.input or (), sender)
        max_chars = MAX_CHARS if sender else MAX_TURN_CHARS
        if sum(len(item.text) for item, _ in given) > max_chars:
            problem = f"a response's input takes at most {max_chars} characters"
            raise ApiError("invalid_value", problem, "response.input")
        self.responses.create(params, None if params.input is None else [item for item, _ in given])
        for item, pcm in given:  # the reply has yet to run, and will wait for these
            if pcm is not None:
                self._input.transcribe(pcm, item)

    async def _read_all(
        self, given: Sequence[NewItem | Reference], sender: SecretHolder | None
    ) -> list[tuple[Item, Pcm | None]]:
        clips = [new.audio for new in given if isinstance(new, NewMessage) and new.audio]
        length_s = self._input.length_s([part for clip in clips for part in clip])
        if sender:
            sender.spend(audio_s=length_s, clips=len(clips))
        return [await self._read(new) for new in given]

    async def _read(self, new: NewItem | Reference) -> tuple[Item, Pcm | None]:
        if isinstance(new, Reference):
            return self._conversation.find(new.id, "response.input"), None
        item = new.item()
        if not (isinstance(new, NewMessage) and new.audio):
            return item, None
        pcm = await self._input.read(new.audio)
        self.call.refuse_if_ending()
        return item, pcm

    def _on_event(self, event: Event) -> None:
        match event:
            case ReplyEvent():
                self.responses.on_reply_event(event)
            case SpeechStarted():
                self.responses.on_speech_started(event.id)
            case TurnStarted(user_turn):
                self._input.start_turn(user_turn)
            case TurnStopped():
                self._input.end_turn()
            case TurnTranscribed(user_turn):
                self._input.on_transcript(user_turn)
            case ItemAdded(item, None):
                self._input.announce(item)
            case ItemForgotten(item):
                self._conversation.forgotten_ids.append(item.id)
                self._conversation.deleted(item)
            case CallerIdle(item, start_ms, end_ms):
                span = {"audio_start_ms": start_ms, "audio_end_ms": end_ms}
                self._emit("input_audio_buffer.timeout_triggered", item_id=item.id, **span)
            case CallerDtmf(digit):
                about = {"event": digit, "received_at": int(time.time())}
                self._emit("input_audio_buffer.dtmf_event_received", **about)
            case ErrorReported(code, message, id) if self.responses.is_only_speaking(id):
                error = {"type": "server_error", "code": code, "message": message}
                self._emit("error", error=error)

    def _emit(self, type: str, /, **fields: Any) -> None:
        event = server_event(type, **fields)
        for send in self.clients:
            send(event)
