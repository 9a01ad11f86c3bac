"""A chat server with OpenAI's API that says what it is told to, on loopback."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.test_utils import TestServer

from chat_engine.interface import ChatMessage, KeepAlive, Prompt
from chat_engine.remote.model import RemoteChatModel
from tests.support.agent import STALL

# In a script: end the response with no finish, or break the connection.
END, DROP = object(), object()
HELLO = Prompt((ChatMessage("user", "Hello."),))


@dataclass
class Call:
    """A tool call. It is sent in fragments, as OpenAI sends it."""

    name: str
    arguments: dict = field(default_factory=dict)


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]}


def refusal(status, message, headers=None, **fields):
    body = {"error": {"message": message, **fields}}
    return web.json_response(body, status=status, headers=headers)


def in_turn(*replies):
    """A script that gives each of these replies once."""
    waiting = iter(replies)
    return lambda _: next(waiting)


class ChatServer:
    """`script` is a reply, or a function from the request's body to one.

    A reply is text, a `web.Response`, or a list of: text, a `Call`, a chunk, raw bytes, an
    `asyncio.Event` to wait for, `STALL`, `END` and `DROP`. Text alone is sent word by word.
    """

    def __init__(self, script, models, key):
        self.script, self.models, self.key = script, models, key
        self.url = ""
        self.requests = []
        self.connections = set()
        # Replies that are being written, and those that the client left.
        self.open = self.hung_up = 0
        self._calls = 0

    @web.middleware
    async def admit(self, request, handler):
        self.connections.add(request.transport.get_extra_info("peername"))
        if self.key and (given := request.headers.get("Authorization")) != f"Bearer {self.key}":
            return web.json_response({"error": {"message": f"Bad key: {given}"}}, status=401)
        return await handler(request)

    async def list_models(self, _):
        return web.json_response({"object": "list", "data": [{"id": id} for id in self.models]})

    async def complete(self, request):
        self.requests.append(body := await request.json())
        reply = self.script(body) if callable(self.script) else self.script
        if isinstance(reply, web.Response):
            return reply
        parts = re.findall(r"\s*\S+", reply) if isinstance(reply, str) else reply
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        self.open += 1
        try:
            async for event in self._events(parts, body):
                if event is DROP:
                    request.transport.close()
                    break
                data = event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n"
                await response.write(data if isinstance(data, bytes) else data.encode())
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up += 1
        finally:
            self.open -= 1
        return response

    async def _events(self, parts, body):
        calls = 0
        for part in parts:
            await asyncio.sleep(0)
            if part is END:
                return
            if part is STALL:
                await asyncio.Future()
            elif isinstance(part, asyncio.Event):
                await part.wait()
            elif isinstance(part, Call):
                for fragment in self._fragments(part):
                    yield chunk(tool_calls=[{"index": calls, **fragment}])
                calls += 1
            else:
                yield chunk(content=part) if isinstance(part, str) else part
        yield chunk("tool_calls" if calls else "stop")
        if body.get("stream_options", {}).get("include_usage"):
            yield {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
        yield b"data: [DONE]\n\n"

    def _fragments(self, call):
        self._calls += 1
        function = {"name": call.name, "arguments": ""}
        yield {"id": f"call_{self._calls}", "type": "function", "function": function}
        for piece in re.findall(".{1,5}", json.dumps(call.arguments)):
            yield {"function": {"arguments": piece}}


@asynccontextmanager
async def chat_server(script="Hello to you.", *, models=("scripted",), key=None, port=None):
    """Its `url` is what `--llm-url` takes."""
    server = ChatServer(script, models, key)
    app = web.Application(middlewares=[server.admit])
    app.router.add_get("/v1/models", server.list_models)
    app.router.add_post("/v1/chat/completions", server.complete)
    async with TestServer(app, port=port) as running:
        server.url = f"http://127.0.0.1:{running.port}/v1"
        yield server


@asynccontextmanager
async def talking_to(script, key=None, model="scripted", extra=None, **options):
    async with (
        chat_server(script, **options) as server,
        RemoteChatModel(server.url, key, model, extra) as chat_model,
    ):
        yield server, chat_model


async def reply(chat_model, prompt=HELLO):
    """Its parts, other than each `KeepAlive`."""
    return [part async for part in chat_model.respond(prompt) if part != KeepAlive()]


async def said(chat_model, prompt=HELLO):
    return "".join(part for part in await reply(chat_model, prompt) if isinstance(part, str))
