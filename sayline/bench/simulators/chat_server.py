"""A chat server with OpenAI's API, which gives every request the same reply at once."""

import json
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from sayline.bench.programs import serving

REPLY = "Certainly, I can help with that."


@dataclass(frozen=True)
class ChatRequest:
    at: float = 0.0
    # All the user's messages, joined.
    said: str = ""


class InstantChat:
    def __init__(self, reply: str) -> None:
        self.url = ""
        # The latest request of each conversation. Their system prompts tell them apart.
        self.latest: dict[str, ChatRequest] = {}
        choices = [{"delta": {"content": word}} for word in re.findall(r"\s*\S+", reply)]
        ending = {"delta": {}, "finish_reason": "stop"}
        events = [json.dumps({"choices": [choice]}) for choice in (*choices, ending)]
        self._stream = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))

    async def complete(self, request: web.Request) -> web.Response:
        messages = (await request.json())["messages"]

        def text_of(role: str) -> str:
            return " ".join(each["content"] for each in messages if each["role"] == role)

        self.latest[text_of("system")] = ChatRequest(time.monotonic(), text_of("user"))
        return web.Response(text=self._stream, content_type="text/event-stream")


@asynccontextmanager
async def instant_chat(reply: str = REPLY) -> AsyncIterator[InstantChat]:
    chat = InstantChat(reply)
    async with serving("/v1/chat/completions", chat.complete) as url:
        chat.url = f"{url}/v1"
        yield chat
