"""Puts a reply together from the chunks of a chat completion, however it is cut up. No I/O."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from chat_engine.interface import ChatError, Finish, ToolCall
from chat_engine.remote.surrogates import SurrogateJoiner, well_formed, well_formed_json
from chat_engine.remote.thoughts import Reasoning, ThoughtFilter

_MAX_TOOL_CALLS = 128
_MAX_ARGUMENTS = 2**17
_CUT_SHORT = ("length", "model_length", "content_filter")
_FAILED = ("error", "abort")


class _Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Fragment(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Delta(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Fragment] | None = None
    # Servers differ in the names and the types of these.
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None

    @property
    def has_reasoning(self) -> bool:
        parts = self.content if isinstance(self.content, list) else []
        in_field = self.reasoning or self.reasoning_content or self.reasoning_details
        return bool(in_field) or any(part.type == "thinking" for part in parts)

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or self.refusal or ""


class _Choice(BaseModel):
    # A server that does not stream sends the whole message.
    delta: _Delta | None = Field(None, validation_alias=AliasChoices("delta", "message"))
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


@dataclass
class _Call:
    index: int | None
    id: str | None
    name: str
    arguments: str = ""
    extra_content: Any = None


class ReplyReader:
    """`used_ids` are those of the conversation's earlier tool calls."""

    def __init__(self, used_ids: Iterable[str] = (), *, starts_in_thought: bool = False) -> None:
        self.finish_reason: str | None = None
        # By tool call id: what the server wants back with the call, as Gemini does its signature.
        self.extra_content: dict[str, Any] = {}
        self.reasoning = Reasoning()
        self.thoughts = ThoughtFilter(starts_in_thought)
        self._used_ids = set(used_ids)
        self._surrogates = SurrogateJoiner()
        self._calls: list[_Call] = []
        self._usage = _Usage()

    def feed(self, fields: dict[str, Any]) -> str:
        """Gives the text that is to be said."""
        try:
            chunk = _Chunk.model_validate(fields)
        except ValidationError:
            raise ChatError("the chat server's reply is not in OpenAI's form") from None
        self._usage = chunk.usage or self._usage
        if not chunk.choices:
            return ""
        self.finish_reason = chunk.choices[0].finish_reason or self.finish_reason
        if self.finish_reason in _FAILED:
            raise ChatError("the chat server gave its reply up")
        delta = chunk.choices[0].delta or _Delta()
        for fragment in delta.tool_calls or ():
            self._add(fragment)
        if delta.has_reasoning:
            self.reasoning.add(delta.reasoning_content, delta.reasoning_details)
            self.thoughts.note_separate_reasoning()
        return self.thoughts.feed(self._surrogates.feed(delta.text))

    def end(self) -> list[str | ToolCall | Finish]:
        cut_short = self.finish_reason in _CUT_SHORT
        text = self.thoughts.end(cut_short=cut_short)
        calls = [
            self._completed(call)
            for call in self._calls
            if call.name and (not cut_short or _is_json(call.arguments))
        ]
        counts = self._usage.prompt_tokens or 0, self._usage.completion_tokens or 0
        return [*filter(None, [text]), *calls, Finish(*counts, cut_short)]

    def _add(self, fragment: _Fragment) -> None:
        function = fragment.function or _Function()
        name, more = function.name or "", function.arguments or ""
        more = more if isinstance(more, str) else json.dumps(more)
        call = self._latest_like(fragment)
        if call is None or _starts_another(call, fragment.id, name, more):
            call = _Call(fragment.index, fragment.id, name or (call.name if call else ""))
            self._calls.append(call)
        call.id, call.name = call.id or fragment.id, call.name or name
        call.arguments += more
        call.extra_content = fragment.extra_content or call.extra_content
        if len(self._calls) > _MAX_TOOL_CALLS or len(call.arguments) > _MAX_ARGUMENTS:
            raise ChatError("the chat model's tool calls are too many or too long")

    def _latest_like(self, fragment: _Fragment) -> _Call | None:
        calls = [call for call in self._calls if fragment.index in (None, call.index)]
        calls = [call for call in calls if fragment.id and call.id == fragment.id] or calls
        return calls[-1] if calls else None

    def _completed(self, call: _Call) -> ToolCall:
        """Results are matched by id, and some servers give none, or "call_0" each time."""
        id = well_formed(call.id or "")
        if not id or id in self._used_ids:
            id = new_call_id()
        self._used_ids.add(id)
        if call.extra_content:
            self.extra_content[id] = call.extra_content
        arguments = well_formed_json(call.arguments.strip() or "{}")
        return ToolCall(id, well_formed(call.name), arguments)


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def _starts_another(call: _Call, id: str | None, name: str, arguments: str) -> bool:
    """OpenAI numbers parallel calls. Others give them all one index or none, and even one id."""
    if name and call.name and (name != call.name or (id and call.id and id != call.id)):
        return True
    return arguments.lstrip().startswith("{") and _is_json(call.arguments)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
