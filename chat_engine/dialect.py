"""Writes a chat completion's request as one server wants it. No I/O."""

from collections.abc import Mapping
from typing import Any

from chat_engine.interface import ChatMessage, Prompt, Tool, ToolCall

Json = dict[str, Any]

_MAX_REMEMBERED = 1024


class Dialect:
    """Starts with what most servers take, and learns from refusals."""

    def __init__(self) -> None:
        # A server that lacks the newer name may ignore it. One that lacks the older says so.
        self._limit_field = "max_tokens"
        self._asks_for_usage = True
        self._extra_content: dict[str, Any] = {}

    def request(self, model: str, prompt: Prompt) -> Json:
        messages = [self._message(message) for message in prompt.messages]
        body: Json = {"model": model, "messages": messages, "stream": True}
        if self._asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        if prompt.max_tokens:
            body[self._limit_field] = prompt.max_tokens
        tools, choice = prompt.tools, prompt.tool_choice
        if isinstance(choice, Tool):
            # This means the same, and also works where a choice by name is ignored.
            tools = tuple(tool for tool in tools if tool.name == choice.name) or (choice,)
            choice = "required"
        if tools:
            body["tools"] = [_tool(tool) for tool in tools]
            if choice != "auto":
                body["tool_choice"] = choice
        return body

    def learn(self, refused: Json, complaint: str) -> bool:
        """Whether the request would now be written another way."""
        if "stream_options" in refused and "stream_options" in complaint:
            self._asks_for_usage = False
            return True
        # One that finds the limit too high names both.
        unknown = "max_completion_tokens" in complaint and "support" in complaint
        if "max_tokens" in refused and unknown:
            self._limit_field = "max_completion_tokens"
            return True
        return False

    def remember(self, extra_content: Mapping[str, Any]) -> None:
        self._extra_content |= extra_content
        while len(self._extra_content) > _MAX_REMEMBERED:
            del self._extra_content[next(iter(self._extra_content))]

    def _message(self, message: ChatMessage) -> Json:
        fields: Json = {"role": message.role, "content": message.text}
        if message.tool_calls:
            fields["content"] = message.text or None
            fields["tool_calls"] = [self._tool_call(call) for call in message.tool_calls]
        if message.tool_call_id:
            fields["tool_call_id"] = message.tool_call_id
        return fields

    def _tool_call(self, call: ToolCall) -> Json:
        function = {"name": call.name, "arguments": call.arguments}
        fields: Json = {"id": call.id, "type": "function", "function": function}
        if extra := self._extra_content.get(call.id):
            fields["extra_content"] = extra
        return fields


def _tool(tool: Tool) -> Json:
    parameters = dict(tool.parameters) or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}
