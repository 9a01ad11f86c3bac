"""A real server with Piper and Whisper, beside a chat server that answers at once."""

import json
import os
import re
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web

from sayline.bench.programs import SAYLINE, Program, until
from sayline.settings.options import Settings

REPLY = "Certainly, I can help with that."


async def _complete(_: web.Request) -> web.Response:
    choices = [{"delta": {"content": word}} for word in re.findall(r"\s*\S+", REPLY)]
    ending = {"delta": {}, "finish_reason": "stop"}
    events = [json.dumps({"choices": [choice]}) for choice in (*choices, ending)]
    text = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
    return web.Response(text=text, content_type="text/event-stream")


@asynccontextmanager
async def staged(settings: Settings) -> AsyncIterator[aiohttp.ClientSession]:
    async with AsyncExitStack() as stack:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", _complete)
        await (chat := web.AppRunner(app, access_log=None)).setup()
        stack.push_async_callback(chat.cleanup)
        await web.TCPSite(chat, "127.0.0.1", 0).start()

        folder = Path(stack.enter_context(TemporaryDirectory()))
        flags = ["--engine", "piper", "--agent", "--data-dir", str(folder), "--llm-model", "any"]
        flags += ["--llm-url", f"http://127.0.0.1:{chat.addresses[0][1]}/v1"]
        flags += ["--stt-model", settings.stt_model] if settings.stt_model else []
        flags += ["--stt-language", settings.stt_language] if settings.stt_language else []
        environ = {name: value for name, value in os.environ.items() if "SAYLINE_" not in name}
        server = Program([*SAYLINE, "serve", *flags], environ, folder / "server")
        await server.start()
        stack.push_async_callback(server.stop, signal.SIGINT)
        await until(server.learn_address, "the server")
        http = await stack.enter_async_context(aiohttp.ClientSession(f"http://{server.address}"))

        async def is_ready() -> bool:
            server.check()
            async with http.get("/health") as response:
                return response.ok

        await until(is_ready, "the models", timeout_s=1800)  # they may have to be downloaded
        yield http
