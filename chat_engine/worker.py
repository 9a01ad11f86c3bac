"""The local chat model in a process of its own: both ends of the socket.

A request is JSON with `lines` and `max_tokens`. Each line of its reply is JSON: a `notice` or a
piece of text, and lastly the fields of a `Finish`, or an `error`. Closing the connection cancels.
"""

import asyncio
import json
import threading
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import aiohttp
from aiohttp import web

from chat_engine.interface import ChatError, Finish, Notice, Prompt, ReplyPart, Role
from sayline_core.job_worker import JobClient, JobServer, run_job_worker

# Requests are served one at a time. Each call gives up on its own, at its deadline.
MAX_PENDING = 64
_TIMEOUT_S = 120.0


class LocalChatModel(Protocol):
    def notices(self, lines: Sequence[tuple[Role, str]]) -> list[Notice]: ...

    def reply(
        self,
        lines: Sequence[tuple[Role, str]],
        max_tokens: int | None,
        write: Callable[[str], bool],
    ) -> Finish: ...

    def close(self) -> None: ...


class WorkerChatModel(JobClient):
    """The client of the local chat model, which is given no tools, tool calls or results."""

    is_demo = True

    def __init__(self, model: str, socket_path: Path) -> None:
        super().__init__(socket_path)
        self.model = model
        self._pending = 0

    async def respond(self, prompt: Prompt) -> AsyncGenerator[ReplyPart, None]:
        if prompt.tool_choice not in ("auto", "none"):
            raise ChatError("the demonstration model cannot call tools; give the server --llm-url")
        if self._pending >= MAX_PENDING:
            raise ChatError("the chat model is too busy")
        lines = [
            (message.role, message.text.encode(errors="replace").decode())
            for message in prompt.messages
            if message.text and message.role != "tool"
        ]
        body = {"lines": lines, "max_tokens": prompt.max_tokens}
        timeout = aiohttp.ClientTimeout(sock_read=_TIMEOUT_S)
        self._pending += 1
        try:
            async with self.http.post("/", json=body, timeout=timeout) as response:
                if response.status != 200:
                    raise ChatError(f"the chat model refused the request ({response.reason})")
                async for line in response.content:
                    yield _part(line)
        except aiohttp.ClientConnectorError:
            raise ChatError(f"the chat model {self.unavailable_reason()}") from None
        except (aiohttp.ClientError, OSError):
            raise ChatError("the chat model has failed") from None
        finally:
            self._pending -= 1


def run_chat_model(load: Callable[[], LocalChatModel], socket_path: Path) -> int:
    return run_job_worker(load, _answer, socket_path)


async def _answer(
    server: JobServer, model: LocalChatModel, request: web.Request
) -> web.StreamResponse:
    fields = await request.json()
    loop, client_gone = asyncio.get_running_loop(), threading.Event()
    # This queue is bounded by the length of one reply.
    deltas: asyncio.Queue[str | dict[str, Any] | None] = asyncio.Queue()

    def write(text: str) -> bool:
        if text:
            loop.call_soon_threadsafe(deltas.put_nowait, text)
        return not client_gone.is_set()

    def reply() -> dict[str, Any]:
        for notice in model.notices(fields["lines"]):
            loop.call_soon_threadsafe(deltas.put_nowait, {"notice": asdict(notice)})
        try:
            return asdict(model.reply(fields["lines"], fields["max_tokens"], write))
        except ChatError as error:
            return {"error": str(error)}

    response = web.StreamResponse()
    job = server.start(reply)
    job.add_done_callback(lambda _: deltas.put_nowait(None))
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            while delta := await deltas.get():
                await response.write(_line(delta))
            await response.write_eof(_line(job.result() or {"error": "the chat model has failed"}))
    finally:
        client_gone.set()
        job.cancel()
    return response


def _part(line: bytes) -> ReplyPart:
    match json.loads(line):
        case str(text):
            return text
        case {"notice": fields}:
            return Notice(**fields)
        case {"error": message}:
            raise ChatError(message)
        case fields:
            return Finish(**fields)


def _line(part: object) -> bytes:
    return json.dumps(part).encode() + b"\n"
