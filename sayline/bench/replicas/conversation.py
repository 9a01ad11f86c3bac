"""The other two sides of each call: a caller who types, and a chat model that calls the tool."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import web

from sayline.bench.replicas.bot import GREETING, TOOL

BOOKINGS = 3
_CONFIRMATION = "Booked."
# Longer than a tool call may wait.
_TURN_TIMEOUT_S = 20.0


class BookingModel:
    """Calls the tool for each turn, and confirms each result."""

    def __init__(self) -> None:
        # By the id of each tool call that was made.
        self.results: dict[str, str | None] = {}

    async def complete(self, request: web.Request) -> web.Response:
        body = await request.json()
        last = body["messages"][-1]
        delta: dict[str, Any] = {"content": _CONFIRMATION}
        if last["role"] == "tool":
            self.results[last["tool_call_id"]] = last["content"]
        elif body.get("tools"):
            self.results[id := f"tool{len(self.results):05}"] = None
            function = {"name": TOOL, "arguments": "{}"}
            delta = {"tool_calls": [{"index": 0, "id": id, "function": function}]}
        chunk = json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]})
        stream = f"data: {chunk}\n\ndata: [DONE]\n\n"
        return web.Response(text=stream, content_type="text/event-stream")


async def hear_nothing(request: web.Request) -> web.Response:
    """The callers only type, but an agent must have a transcriber."""
    await request.read()
    return web.json_response({"text": ""})


@dataclass
class Outcome:
    greetings: int = 0
    confirmations: int = 0
    errors: int = 0

    @property
    def is_served(self) -> bool:
        return self.confirmations == BOOKINGS and not self.errors


async def make_call(http: aiohttp.ClientSession) -> Outcome:
    """Asks for a booking after the greeting, and for another after each confirmation."""
    outcome = Outcome()
    with suppress(TimeoutError, aiohttp.ClientError, ConnectionError):
        async with (
            asyncio.timeout((BOOKINGS + 1) * _TURN_TIMEOUT_S),
            http.ws_connect("/v1/calls/socket?format=mulaw") as socket,
        ):
            async for message in socket:
                match message.json() if message.type is aiohttp.WSMsgType.TEXT else None:
                    case {"type": "audio.mark", "id": id}:
                        await socket.send_json({"type": "audio.played", "id": id})
                    case {"type": "error"}:
                        outcome.errors += 1
                    case {"type": "speech.ended", "id": id, "heard_text": text}:
                        # A second greeting may be cut off before its first word is heard.
                        outcome.greetings += id.startswith("say_")
                        outcome.confirmations += text == _CONFIRMATION
                        if outcome.confirmations == BOOKINGS:
                            break
                        if text in (GREETING, _CONFIRMATION):
                            await socket.send_json({"type": "ask", "text": "Book a visit."})
    return outcome
