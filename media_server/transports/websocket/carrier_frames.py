"""The JSON that carriers send. The three differ mostly in spelling, so one model reads them all."""

from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from media_server.transports.websocket.dialect import BadFrame, Frame


def _spelled(*names: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class MediaFormat(BaseModel):
    encoding: str = "audio/x-mulaw"
    rate: int = _spelled("sampleRate", "sample_rate", default=8000)
    channels: int = 1


class Start(BaseModel):
    stream_id: str | None = _spelled("streamSid", "streamId")
    call_id: str | None = _spelled("callSid", "call_control_id", "callId")
    format: MediaFormat = _spelled("mediaFormat", "media_format", default=MediaFormat())
    parameters: dict[str, str] | None = _spelled("customParameters", "custom_parameters")
    caller_id: str | None = _spelled("from")
    called_id: str | None = _spelled("to")


class Media(BaseModel):
    payload: str
    track: str = "inbound"
    chunk: int | None = None


class Named(BaseModel):
    name: str


class Key(BaseModel):
    digit: str


class CarrierFrame(BaseModel):
    event: str
    stream_id: str | None = _spelled("streamSid", "stream_id", "streamId")
    start: Start | None = None
    media: Media | None = None
    mark: Named | None = None
    dtmf: Key | None = None
    # Plivo's mark.
    name: Any = None
    # Telnyx's error.
    payload: Any = None


def parse_frame(frame: Frame) -> CarrierFrame:
    try:
        return CarrierFrame.model_validate_json(frame)
    except ValidationError as error:
        first = error.errors()[0]
    if not first["loc"]:
        raise BadFrame("a frame that is not a whole JSON object")
    raise BadFrame(f"a frame with a bad {'.'.join(map(str, first['loc']))!r:.80}: {first['msg']}")
