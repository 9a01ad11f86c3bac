"""A conversation's items, as clients write them and as they are shown."""

from typing import Annotated, Literal

from pydantic import Field, InstanceOf

from media_server.agent.history import Item, new_id
from media_server.call.messages import MAX_ITEM_CHARS, TOOL_NAME
from sayline_core.errors import ApiError
from signaling.realtime.fields import Json, RealtimeModel
from signaling.realtime.parsing import LongAudio

Id = Annotated[str, Field(min_length=1, max_length=128)]
Base64 = str | InstanceOf[LongAudio]

_MAX_PARTS = 256
_CUT_MARK = " [The rest was cut off.]"


class _TextContent(RealtimeModel):
    type: Literal["input_text", "output_text", "text"]
    text: str = ""


class _AudioContent(RealtimeModel):
    type: Literal["input_audio", "output_audio", "audio"]
    audio: Base64 = ""
    transcript: str = ""


class _NewItem(RealtimeModel):
    ignored = ("object", "status")

    id: Id = Field(default_factory=lambda: new_id("item"))


class NewMessage(_NewItem):
    type: Literal["message"]
    role: Literal["system", "user", "assistant"]
    content: list[Annotated[_TextContent | _AudioContent, Field(discriminator="type")]] = Field(
        max_length=_MAX_PARTS, fail_fast=True
    )

    @property
    def audio(self) -> list[Base64]:
        """What is still to be transcribed, in base64."""
        parts = [part for part in self.content if isinstance(part, _AudioContent)]
        return [part.audio for part in parts if part.audio and not part.transcript]

    def item(self) -> Item:
        texts = [p.text if isinstance(p, _TextContent) else p.transcript for p in self.content]
        text = _cut_short("\n".join(filter(None, texts)))
        if self.audio and self.role != "user":
            raise ApiError("invalid_value", "only a user's message takes audio", "item.content")
        spoken = any(isinstance(part, _AudioContent) for part in self.content)
        return Item(self.role, text, self.id, spoken=spoken and self.role != "system")


class _NewCall(_NewItem):
    type: Literal["function_call"]
    call_id: Id = Field(default_factory=lambda: new_id("call"))
    name: str = Field(pattern=TOOL_NAME)
    # These are refused and not cut short, since a chat server needs them to be valid JSON.
    arguments: str = Field(max_length=MAX_ITEM_CHARS)

    def item(self) -> Item:
        return Item("tool_call", self.arguments, self.id, self.call_id, self.name)


class _NewResult(_NewItem):
    type: Literal["function_call_output"]
    call_id: Id
    output: str

    def item(self) -> Item:
        return Item("tool_result", _cut_short(self.output), self.id, self.call_id)


class Reference(RealtimeModel):
    type: Literal["item_reference"]
    id: Id


NewItem = NewMessage | _NewCall | _NewResult


def _cut_short(text: str) -> str:
    """Some clients end the call at any error. The mark tells the model that there was more."""
    if len(text) <= MAX_ITEM_CHARS:
        return text
    return text[: MAX_ITEM_CHARS - len(_CUT_MARK)] + _CUT_MARK


def show(item: Item, **instead: object) -> Json:
    shown: Json = {"id": item.id, "object": "realtime.item", "status": item.status}
    if item.kind == "tool_call":
        shown |= {"type": "function_call", "call_id": item.tool_call_id}
        shown |= {"name": item.tool_name, "arguments": item.text}
    elif item.kind == "tool_result":
        shown |= {"type": "function_call_output", "call_id": item.tool_call_id, "output": item.text}
    else:
        side = "output" if item.kind == "assistant" else "input"
        form, key = ("audio", "transcript") if item.spoken else ("text", "text")
        content = {"type": f"{side}_{form}", key: item.text}
        shown |= {"type": "message", "role": item.kind, "content": [content]}
    return shown | instead
