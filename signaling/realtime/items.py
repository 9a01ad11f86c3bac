"""A conversation's items, as clients write them and as they are shown."""

from typing import Annotated, Literal

from pydantic import Field

from media_server.agent.history import Item, new_id
from media_server.call.messages import MAX_ITEM_CHARS, TOOL_NAME
from sayline_core.errors import ApiError
from signaling.realtime.fields import Json, RealtimeModel

Id = Annotated[str, Field(min_length=1, max_length=128)]
_Text = Annotated[str, Field(max_length=MAX_ITEM_CHARS)]


class _TextContent(RealtimeModel):
    type: Literal["input_text", "output_text", "text"]
    text: _Text = ""


class _AudioContent(RealtimeModel):
    type: Literal["input_audio", "output_audio", "audio"]
    audio: str = ""
    transcript: _Text = ""


class _NewItem(RealtimeModel):
    ignored = ("object", "status")

    id: Id = Field(default_factory=lambda: new_id("item"))


class NewMessage(_NewItem):
    type: Literal["message"]
    role: Literal["system", "user", "assistant"]
    content: list[Annotated[_TextContent | _AudioContent, Field(discriminator="type")]]

    @property
    def audio(self) -> list[str]:
        """What is still to be transcribed, in base64."""
        parts = [part for part in self.content if isinstance(part, _AudioContent)]
        return [part.audio for part in parts if part.audio and not part.transcript]

    def item(self) -> Item:
        texts = [p.text if isinstance(p, _TextContent) else p.transcript for p in self.content]
        text = "\n".join(filter(None, texts))
        if len(text) > MAX_ITEM_CHARS:
            problem = f"an item takes at most {MAX_ITEM_CHARS} characters"
            raise ApiError("invalid_value", problem, "item.content")
        if self.audio and self.role != "user":
            raise ApiError("invalid_value", "only a user's message takes audio", "item.content")
        spoken = any(isinstance(part, _AudioContent) for part in self.content)
        return Item(self.role, text, self.id, spoken=spoken and self.role != "system")


class _NewCall(_NewItem):
    type: Literal["function_call"]
    call_id: Id = Field(default_factory=lambda: new_id("call"))
    name: str = Field(pattern=TOOL_NAME)
    arguments: _Text

    def item(self) -> Item:
        return Item("tool_call", self.arguments, self.id, self.call_id, self.name)


class _NewResult(_NewItem):
    type: Literal["function_call_output"]
    call_id: Id
    output: _Text

    def item(self) -> Item:
        return Item("tool_result", self.output, self.id, self.call_id)


class Reference(RealtimeModel):
    type: Literal["item_reference"]
    id: Id


NewItem = NewMessage | _NewCall | _NewResult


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
