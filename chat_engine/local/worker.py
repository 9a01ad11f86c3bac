"""The local chat model in a process of its own: both ends of the socket.

A request is JSON with `lines`, and either `max_tokens` or `prefill`. Each line of a reply is JSON:
a `notice` or a piece of text, and lastly the fields of a `Finish`, or an `error`. A prefill ends
with no line. Closing the connection cancels.
"""

import json
import os
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Protocol

import aiohttp
from aiohttp import web

from chat_engine.interface import ChatError, Finish, Notice, Prompt, ReplyPart, Role
from chat_engine.local.stepper import Part, Stepper
from sayline_core.job_worker import JobClient, JobServer, run_job_worker

# Each call gives up on its own, at its deadline.
MAX_PENDING = 64
# Beyond this, prefills would only push each other out of the cache.
MAX_PREFILLS = 8
# Added to that of the other models' workers, whose work is much shorter and comes before a reply.
_EXTRA_NICENESS = 5
_TIMEOUT = aiohttp.ClientTimeout(sock_read=120)

_Lines = Sequence[tuple[Role, str]]


class LocalChatModel(Protocol):
    """Its iterators do one short step for each item, and any number of them may take turns."""

    # How many cores a step keeps busy, if it has them to itself.
    threads: int

    def reply(self, lines: _Lines, max_tokens: int | None) -> Iterator[Part]: ...

    def prefill(self, lines: _Lines) -> Iterator[Part]: ...

    def close(self) -> None: ...


class WorkerChatModel(JobClient):
    """The client of the local chat model, which is given no tools, tool calls or results."""

    is_demo = True

    def __init__(self, model: str, socket_path: Path) -> None:
        super().__init__(socket_path)
        self.model = model
        self._pending = self._prefills = 0

    async def respond(self, prompt: Prompt) -> AsyncGenerator[ReplyPart, None]:
        if prompt.tool_choice not in ("auto", "none"):
            raise ChatError("the demonstration model cannot call tools; give the server --llm-url")
        if self._pending >= MAX_PENDING:
            raise ChatError("the chat model is too busy")
        body = {"lines": _lines(prompt), "max_tokens": prompt.max_tokens}
        self._pending += 1
        try:
            async with self.http.post("/", json=body, timeout=_TIMEOUT) as response:
                if response.status != 200:
                    raise ChatError(f"the chat model refused the request ({response.reason})")
                async for line in response.content:
                    yield _decode(line)
        except aiohttp.ClientConnectorError:
            raise ChatError(f"the chat model {self.unavailable_reason()}") from None
        except (aiohttp.ClientError, OSError):
            raise ChatError("the chat model has failed") from None
        finally:
            self._pending -= 1

    async def prefill(self, prompt: Prompt) -> None:
        if self._prefills >= MAX_PREFILLS:
            return
        body = {"lines": _lines(prompt), "prefill": True}
        self._prefills += 1
        try:
            with suppress(aiohttp.ClientError, OSError):  # the reply will report what is wrong
                async with self.http.post("/", json=body, timeout=_TIMEOUT) as response:
                    await response.read()
        finally:
            self._prefills -= 1


def run_chat_model(load: Callable[[], LocalChatModel], socket_path: Path) -> int:
    os.nice(_EXTRA_NICENESS)
    return run_job_worker(load, partial(_answer, Stepper()), socket_path)


async def _answer(
    stepper: Stepper, server: JobServer, model: LocalChatModel, request: web.Request
) -> web.StreamResponse:
    fields = await request.json()
    lines, is_prefill = fields["lines"], "prefill" in fields
    steps = model.prefill(lines) if is_prefill else model.reply(lines, fields["max_tokens"])
    response = web.StreamResponse()
    with suppress(ConnectionError):
        await response.prepare(request)
        parts = stepper.run(server, steps, model.threads, is_prefill=is_prefill)
        async with aclosing(parts):
            async for part in parts:
                await response.write(_encode(part))
        await response.write_eof()
    return response


def _lines(prompt: Prompt) -> _Lines:
    return [
        (message.role, message.text.encode(errors="replace").decode())
        for message in prompt.messages
        if message.text and message.role != "tool"
    ]


def _encode(part: Part | ChatError) -> bytes:
    value: object = part
    match part:
        case Notice():
            value = {"notice": asdict(part)}
        case ChatError():
            value = {"error": str(part)}
        case Finish():
            value = asdict(part)
    return json.dumps(value).encode() + b"\n"


def _decode(line: bytes) -> ReplyPart:
    match json.loads(line):
        case str(text):
            return text
        case {"notice": fields}:
            return Notice(**fields)
        case {"error": message}:
            raise ChatError(message)
        case fields:
            return Finish(**fields)
