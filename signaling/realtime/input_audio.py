"""The input audio buffer: a client's audio in, and its turns and their transcripts out."""

import asyncio
import binascii
import math
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence

import numpy as np

from media_server.agent.history import Item
from media_server.audio.pcm_codec import PcmCodec
from media_server.call.call import Call
from media_server.turns.transcriber import MAX_RECORDING_MS
from media_server.turns.user_turn import UserTurn
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError
from signaling.realtime.conversation import ClientConversation, Emit
from signaling.realtime.items import Base64
from signaling.realtime.settings import AudioInput

# Audio is taken at most this much faster than it is spoken, so that a file leaves time for calls.
_FASTEST = 50
# The listener expects more audio when a piece has had its time. Were a client's piece cut up, the
# wait for its next would be taken for a pause. So only what is too long to be live is.
_MAX_LIVE_S, _PIECE_S = 1, 0.2
_MIN_COMMIT_MS = 100
# The words come later, in events of their own. Clients that were given them twice would show both.
_UNTRANSCRIBED = ({"type": "input_audio", "transcript": None},)


class InputAudio:
    def __init__(self, call: Call, conversation: ClientConversation, emit: Emit) -> None:
        self._call = call
        self._conversation = conversation
        self._emit = emit
        self._settings = AudioInput()
        self._codec = self._settings.format.codec()
        # The turn that the detector has said has started, and not yet that it has stopped.
        self._turn: UserTurn | None = None
        # The last turn that it found words in, until the agent has made an item of that.
        self._heard: UserTurn | None = None
        # The items of the audio that a client has marked out, until it has been transcribed.
        self._awaited: dict[UserTurn, Item] = {}

    def configure(self, settings: AudioInput) -> None:
        if settings.format != self._settings.format:
            self._codec = settings.format.codec()
        self._settings = settings

    def length_s(self, audio: Sequence[Base64]) -> float:
        """Of all the audio in one event. Refuses more than an event may hold."""
        length_s = sum(map(len, audio)) * 3 / 4 / (self._codec.rate * self._codec.sample_bytes)
        if length_s > MAX_RECORDING_MS / 1000:
            problem = f"an event takes at most {MAX_RECORDING_MS // 1000} s of audio"
            raise ApiError("invalid_value", problem, "audio")
        return length_s

    async def append(self, audio: Base64) -> None:
        async for pcm in _decode([audio], self._codec):
            if self._call.state == "ended":
                return
            self._call.hear(pcm)

    def commit(self) -> None:
        manual = self._settings.turn_detection is None
        if self._call.input.buffered_ms < _MIN_COMMIT_MS or not (manual or self._turn):
            lack = f"less than {_MIN_COMMIT_MS} ms of audio" if manual else "no speech"
            raise ApiError("input_audio_buffer_commit_empty", f"the buffer holds {lack}")
        user_turn = self._call.input.commit()
        self.end_turn()
        self._awaited[user_turn] = item = Item("user", "", user_turn.id, spoken=True)
        self._call.conversation.add(item)

    def clear(self) -> None:
        self._call.input.clear()
        self.end_turn()
        self._emit("input_audio_buffer.cleared")

    async def read(self, audio: Sequence[Base64]) -> Pcm:
        """An item's own audio."""
        pieces = _decode(audio, self._settings.format.codec())
        return np.concatenate([np.zeros(0, np.int16), *[pcm async for pcm in pieces]])

    def transcribe(self, pcm: Pcm, item: Item) -> None:
        """The words are added to the item's text."""
        self._awaited[self._call.input.transcribe(pcm)] = item

    def start_turn(self, user_turn: UserTurn) -> None:
        self._turn = user_turn
        about = {"item_id": user_turn.id, "audio_start_ms": user_turn.start_ms}
        self._emit("input_audio_buffer.speech_started", **about)

    def end_turn(self) -> None:
        if user_turn := self._turn:
            self._turn = None
            about = {"item_id": user_turn.id, "audio_end_ms": self._call.input.position_ms}
            self._emit("input_audio_buffer.speech_stopped", **about)

    def on_transcript(self, user_turn: UserTurn) -> None:
        """A noise, having no words, is never committed."""
        if item := self._awaited.pop(user_turn, None):
            self._call.conversation.add_transcript(item, user_turn.text)
            self._emit_transcript(item, user_turn)
        elif user_turn.text or user_turn.problem:
            self._heard = user_turn
            if not user_turn.text:  # so that the failure has an item to be about
                self._call.conversation.add(Item("user", "", user_turn.id, spoken=True))

    def announce(self, item: Item) -> None:
        """Announce an item that is no part of a response."""
        user_turn = next((r for r in (self._heard, *self._awaited) if r and r.id == item.id), None)
        if user_turn is None:
            self._conversation.announce(item)
            return
        previous_id = self._conversation.previous_id(item)
        self._emit("input_audio_buffer.committed", item_id=item.id, previous_item_id=previous_id)
        self._conversation.announce(item, content=_UNTRANSCRIBED)
        if user_turn is self._heard:
            self._heard = None
            self._emit_transcript(item, user_turn)

    def _emit_transcript(self, item: Item, user_turn: UserTurn) -> None:
        if not (self._settings.transcription and item in self._conversation):
            return
        kind = "conversation.item.input_audio_transcription"
        about = {"item_id": item.id, "content_index": 0}
        if user_turn.problem:
            error = {"type": "transcription_error", "code": "transcription_failed"}
            self._emit(f"{kind}.failed", **about, error=error | {"message": user_turn.problem})
            return
        usage = {"type": "duration", "seconds": (user_turn.end_ms - user_turn.start_ms) / 1000}
        self._emit(f"{kind}.delta", **about, delta=user_turn.text)
        self._emit(f"{kind}.completed", **about, transcript=user_turn.text, usage=usage)


def _cut_up(audio: Base64, chars: int) -> Iterator[str]:
    rest = ""
    for text in [audio] if isinstance(audio, str) else audio.slices:
        rest += text
        while len(rest) >= chars:
            yield rest[:chars]
            rest = rest[chars:]
    if rest:
        yield rest


async def _decode(parts: Sequence[Base64], codec: PcmCodec) -> AsyncIterator[Pcm]:
    bytes_per_s = codec.rate * codec.sample_bytes
    live_chars, piece_chars = (4 * math.ceil(bytes_per_s * s / 3) for s in (_MAX_LIVE_S, _PIECE_S))
    pieces: deque[bytes] = deque()
    for part in parts:  # all of it first, so that none is heard of audio that is refused
        for text in _cut_up(part, live_chars if len(part) <= live_chars else piece_chars):
            if pieces:
                await asyncio.sleep(0)
            try:
                pieces.append(binascii.a2b_base64(text, strict_mode=True))
            except ValueError:
                raise ApiError("invalid_value", "audio: must be base64", "audio") from None
    while pieces:
        if len(pcm := codec.decode(piece := pieces.popleft())):
            yield pcm
        await asyncio.sleep(len(piece) / bytes_per_s / _FASTEST)
