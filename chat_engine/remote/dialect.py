"""Writes a chat completion's request as one server wants it. No I/O."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from chat_engine.interface import ChatMessage, Prompt, Tool, ToolCall
from chat_engine.order import in_order, tools_as_text
from chat_engine.remote.chunks import new_call_id
from chat_engine.remote.surrogates import well_formed, well_formed_json
from sayline_core.errors import ModelError

Json = dict[str, Any]

_MAX_REMEMBERED = 1024
# Replies could not be read, or would not be the call's, if the operator set these.
_RESERVED_FIELDS = ("messages", "model", "n", "stream", "tool_choice", "tools")
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
# The least first, since a caller hears nothing while the model thinks.
_EFFORTS = ("none", "minimal", "low")


@dataclass(frozen=True)
class Style:
    """The ways in which servers want a request written. The defaults suit most of them."""

    asks_for_usage: bool = True
    # A server that lacks the newer name may ignore it. One that lacks the older says so.
    limit_field: str = "max_tokens"
    reasoning_effort: str | None = _EFFORTS[0]
    returns_reasoning: bool = True
    # DeepSeek wants `reasoning_content` even on messages for which there is none.
    pads_reasoning: bool = False
    # Mistral's older models take only ids of nine characters, and no text beside a tool call.
    shortens_ids: bool = False
    has_text_with_calls: bool = True
    # Gemma 3's template counts a tool's result as a turn out of order.
    has_tool_messages: bool = True

    def alternatives(self, complaint: str) -> Iterator["Style"]:
        """The styles that might satisfy a server which refused this one, the likeliest first."""
        complaint = complaint.lower()
        if "stream_options" in complaint:
            yield replace(self, asks_for_usage=False)
        # One that finds the limit too high names both.
        if "max_completion_tokens" in complaint and "support" in complaint:
            yield replace(self, limit_field="max_completion_tokens")
        if re.search(r"tool.call.id.*\b9\b", complaint):
            yield replace(self, shortens_ids=True)
        if "tool_calls" in complaint and "not both" in complaint:
            yield replace(self, has_text_with_calls=False)
        if "roles must alternate" in complaint:
            yield replace(self, has_tool_messages=False)
        if re.search("reasoning_(content|details)", complaint):
            is_wanted = re.search("passed back|missing", complaint)
            yield replace(self, returns_reasoning=bool(is_wanted), pads_reasoning=bool(is_wanted))
        if re.search("reasoning|think", complaint):
            named = [effort for effort in _EFFORTS if re.search(rf"\b{effort}\b", complaint)]
            for effort in (*named, None):
                yield replace(self, reasoning_effort=effort)


@dataclass(frozen=True)
class _Remembered:
    """What a server wants back with a tool call: fields of its message, and one of its own."""

    reasoning: Json
    extra_content: Any


_NOTHING = _Remembered({}, None)


class Dialect:
    """`extra` is merged into each request. Raises `ModelError` if it sets a reserved field."""

    def __init__(self, extra: Mapping[str, Any]) -> None:
        if reserved := [name for name in _RESERVED_FIELDS if name in extra]:
            raise ModelError(f"--llm-extra cannot set {', '.join(reserved)}, which Sayline sets.")
        self.extra = dict(extra)
        # Servers have many switches for thinking, and some refuse a request that has two.
        self._sets_effort = not re.search("reasoning|thinking", json.dumps(self.extra))
        self.style = Style()
        self._remembered: dict[str, _Remembered] = {}

    def request(self, model: str, prompt: Prompt, style: Style) -> Json:
        given = prompt.messages if style.has_tool_messages else tools_as_text(prompt.messages)
        messages = [self._message(message, style) for message in in_order(given)]
        body: Json = {"model": model, "messages": messages, "stream": True}
        if style.asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        if self._sets_effort:
            body["reasoning_effort"] = style.reasoning_effort
        tools, choice = prompt.tools, prompt.tool_choice
        if isinstance(choice, Tool):
            # This means the same, and also works where a choice by name is ignored.
            tools = tuple(tool for tool in tools if tool.name == choice.name) or (choice,)
            choice = "required"
        if tools:
            body["tools"] = [_tool(tool) for tool in tools]
            if choice != "auto":
                body["tool_choice"] = choice
        body |= self.extra | self._limit(prompt.max_tokens, style)
        return {name: value for name, value in body.items() if value is not None}

    def remember(self, call: ToolCall, reasoning: Json, extra_content: Any) -> ToolCall:
        """Returns the call under the id by which these will be found again."""
        new = _Remembered(reasoning, extra_content)
        # A server may use the same ids in every conversation, and one must not get another's.
        if (old := self._remembered.get(call.id)) and not old == new == _NOTHING:
            call = replace(call, id=new_call_id())
        self._remembered[call.id] = new
        while len(self._remembered) > _MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return call

    def _limit(self, max_tokens: int | None, style: Style) -> Json:
        """Where the operator has set a limit too, the lower one goes under the operator's name."""
        if not max_tokens:
            return {}
        for name in _LIMIT_FIELDS:
            if isinstance(most := self.extra.get(name), int) and most > 0:
                return {name: min(most, max_tokens)}
        return {style.limit_field: max_tokens}

    def _message(self, message: ChatMessage, style: Style) -> Json:
        fields: Json = {"role": message.role, "content": well_formed(message.text)}
        if style.pads_reasoning and message.role == "assistant":
            fields["reasoning_content"] = " "  # an empty one may count as missing
        if calls := message.tool_calls:
            if not (message.text and style.has_text_with_calls):
                fields["content"] = None
            fields["tool_calls"] = [self._tool_call(call, style) for call in calls]
            if style.returns_reasoning:
                fields |= self._remembered.get(calls[0].id, _NOTHING).reasoning
        if message.tool_call_id is not None:
            fields["tool_call_id"] = _id(message.tool_call_id, style)
        return fields

    def _tool_call(self, call: ToolCall, style: Style) -> Json:
        function = {"name": call.name, "arguments": _arguments(call.arguments)}
        fields: Json = {"id": _id(call.id, style), "type": "function", "function": function}
        if extra := self._remembered.get(call.id, _NOTHING).extra_content:
            fields["extra_content"] = extra
        return fields


def _id(id: str, style: Style) -> str:
    if id and (not style.shortens_ids or re.fullmatch("[a-zA-Z0-9]{9}", id)):
        return id
    return hashlib.sha256(well_formed(id).encode()).hexdigest()[:9]


def _arguments(text: str) -> str:
    """Servers parse these, and refuse the whole conversation if one is not a JSON object."""
    try:
        is_object = isinstance(json.loads(text, parse_constant=_refuse_constant), dict)
    except (ValueError, RecursionError):
        is_object = False
    return well_formed_json(text) if is_object else "{}"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _tool(tool: Tool) -> Json:
    parameters = dict(tool.parameters) or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}
