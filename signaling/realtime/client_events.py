"""The eleven events that a client may send."""

from typing import Annotated, Literal

from pydantic import Field

from media_server.agent.history import MAX_ITEMS
from sayline_core.errors import ApiError
from signaling.realtime.fields import Json, RealtimeModel, read
from signaling.realtime.items import Base64, Id, NewItem, Reference
from signaling.realtime.settings import Format, PcmFormat, RealtimeSession, ResponseSettings, Voice

_Metadata = dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]]


class _Output(RealtimeModel):
    format: Format = PcmFormat()
    voice: Voice | None = None


class _Audio(RealtimeModel):
    output: _Output = _Output()


class ResponseParams(ResponseSettings):
    ignored = ("parallel_tool_calls", "reasoning")

    audio: _Audio = _Audio()
    conversation: Literal["auto", "none"] = "auto"
    input: list[Annotated[NewItem | Reference, Field(discriminator="type")]] | None = Field(
        default=None, max_length=MAX_ITEMS, fail_fast=True
    )
    metadata: _Metadata | None = Field(default=None, max_length=16)

    def within(self, session: RealtimeSession) -> "ResponseParams":
        """With the session's settings for all that it leaves out."""
        inherited = ResponseSettings.model_fields.keys() - self.model_fields_set
        own, usual = self.audio.output, session.audio.output
        format = own.format if "format" in own.model_fields_set else usual.format
        output = _Output(format=format, voice=own.voice or usual.voice)
        settings = {name: getattr(session, name) for name in inherited}
        return self.model_copy(update=settings | {"audio": _Audio(output=output)})


class ClientEvent(RealtimeModel):
    ignored = ("type", "event_id")


class UpdateSession(ClientEvent):
    session: RealtimeSession


class AppendAudio(ClientEvent):
    audio: Base64


class CommitAudio(ClientEvent):
    pass


class ClearInput(ClientEvent):
    pass


class CreateItem(ClientEvent):
    item: NewItem = Field(discriminator="type")
    previous_item_id: Id | None = None


class RetrieveItem(ClientEvent):
    item_id: Id


class TruncateItem(ClientEvent):
    item_id: Id
    content_index: Literal[0]
    audio_end_ms: int = Field(ge=0)


class DeleteItem(ClientEvent):
    item_id: Id


class CreateResponse(ClientEvent):
    response: ResponseParams = ResponseParams()


class CancelResponse(ClientEvent):
    response_id: Id | None = None


class ClearOutput(ClientEvent):
    pass


_TYPES: dict[str, type[ClientEvent]] = {
    "session.update": UpdateSession,
    "input_audio_buffer.append": AppendAudio,
    "input_audio_buffer.commit": CommitAudio,
    "input_audio_buffer.clear": ClearInput,
    "conversation.item.create": CreateItem,
    "conversation.item.retrieve": RetrieveItem,
    "conversation.item.truncate": TruncateItem,
    "conversation.item.delete": DeleteItem,
    "response.create": CreateResponse,
    "response.cancel": CancelResponse,
    "output_audio_buffer.clear": ClearOutput,
}


def read_event(fields: Json) -> ClientEvent:
    if not (isinstance(kind := fields.get("type"), str) and kind in _TYPES):
        raise ApiError("invalid_event", f"type must be one of {', '.join(_TYPES)}", "type")
    return read(_TYPES[kind], fields)
