"""The plain WebSocket call: audio in binary frames, and the usual JSON in text frames."""

from typing import Literal

from pydantic import BaseModel, StrictInt, ValidationError

from media_server.audio.pcm_codec import Encoding, PcmCodec
from media_server.call.leg import JsonEvent
from media_server.call.messages import dump_event
from media_server.transports.websocket.dialect import (
    Audio,
    BadFrame,
    Frame,
    Mark,
    Message,
    ParsedFrame,
)
from sayline_core.audio.pcm import Pcm


class _Played(BaseModel):
    type: Literal["audio.played"]
    id: StrictInt


class Plain:
    transport = "websocket"

    def __init__(self, encoding: Encoding, rate: int) -> None:
        self.sample_rate = rate
        self.codec = PcmCodec(encoding, rate)

    def read(self, frame: Frame) -> ParsedFrame:
        if isinstance(frame, bytes):
            return Audio(frame)
        try:
            return Mark(_Played.model_validate_json(frame).id)
        except ValidationError as error:
            if error.errors()[0]["loc"] == ("id",):
                raise BadFrame("an audio.played without the number of a mark") from None
            return Message(frame)  # the call says what is wrong with it, if anything is

    def audio(self, pcm: Pcm) -> Frame:
        return self.codec.encode(pcm)

    def mark(self, number: int) -> Frame:
        return dump_event({"type": "audio.mark", "id": number})

    def clear(self) -> Frame:
        return dump_event({"type": "audio.clear"})

    def event(self, event: JsonEvent) -> Frame:
        return dump_event(event)
