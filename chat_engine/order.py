"""Puts a conversation in the order that the strictest chat templates demand. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

from chat_engine.interface import ChatMessage, ToolCall

OPENING = ChatMessage("user", "[The call has started.]")
GO_ON = ChatMessage("user", "[Go on.]")
# A model may imitate the assistant's earlier lines, so this one is fit to be spoken.
HOLD_ON = ChatMessage("assistant", "One moment.")
_NO_RESULT = "There is no result yet."
_EMPTY_RESULT = "[No output.]"


def in_order(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """At most one system message comes first, and then the user and the assistant take turns.

    The user has the first turn. The assistant's turn is any rounds of tool calls and their
    results, and then its text. The last message is the user's, or a result. No text is lost.
    """
    given = [each for each in messages if each.text.strip() or each.tool_calls or _is_result(each)]
    instructions = [each.text for each in takewhile(lambda each: each.role == "system", given)]
    talk: list[ChatMessage] = []
    for message in _with_results(given[len(instructions) :]):
        if message.role == "system":
            message = ChatMessage("user", f"[System: {message.text}]")
        last_role = talk[-1].role if talk else None
        if last_role is None and message.role != "user":
            talk.append(OPENING)
        elif last_role == "tool" and message.role == "user":
            talk.append(HOLD_ON)
        elif last_role == message.role != "tool":
            message = replace(message, text=f"{talk.pop().text}\n\n{message.text}".strip())
        talk.append(message)
    if not talk or talk[-1].role == "assistant":
        talk.append(GO_ON if talk else OPENING)
    return [ChatMessage("system", "\n\n".join(instructions)), *talk] if instructions else talk


def tools_as_text(messages: Iterable[ChatMessage]) -> Iterator[ChatMessage]:
    """For a template that knows no tools. Each result becomes the user's text, with its call."""
    calls: dict[str | None, ToolCall] = {}
    for message in messages:
        calls |= {call.id: call for call in message.tool_calls}
        if call := calls.get(message.tool_call_id):
            text = f"[The tool {call.name} was called with {call.arguments}: {message.text}]"
            yield ChatMessage("user", text)
        else:
            yield replace(message, tool_calls=())


def _is_result(message: ChatMessage) -> bool:
    return message.role == "tool"


def _with_results(messages: list[ChatMessage]) -> Iterator[ChatMessage]:
    """Follows each tool call with exactly one result. Any other result becomes the user's text."""
    at = 0
    while at < len(messages):
        calls = {call.id: call for call in messages[at].tool_calls}
        if not _is_result(messages[at]):
            yield replace(messages[at], tool_calls=tuple(calls.values()))
            at += 1
        results = list(takewhile(_is_result, messages[at:]))
        at += len(results)
        for id in calls:
            text = _NO_RESULT
            if result := next((each for each in results if each.tool_call_id == id), None):
                results.remove(result)
                text = result.text if result.text.strip() else _EMPTY_RESULT
            yield ChatMessage("tool", text, tool_call_id=id)
        for result in results:
            yield ChatMessage("user", f"[A tool's result has come: {result.text}]")
