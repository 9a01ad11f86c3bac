"""Starts the agents that are measured: Sayline's, and Pipecat's with the same models."""

import os
import shutil
import signal
import socket
import struct
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from sayline.app.engines.piper import PIPER_VOICES
from sayline.app.worker_address import WorkerAddress
from sayline.bench.commands import AGENT_OPTIONS
from sayline.bench.programs import Program, listening, running_sayline
from sayline.bench.simulators.chat_server import InstantChat
from sayline.settings.options import OPTIONS, Settings
from stt_engine.nn.checkpoint import find_model
from tts_engine.models.piper.catalog import find_voices


@dataclass(frozen=True)
class Server:
    program: Program
    http: aiohttp.ClientSession
    # None if Sayline's demonstration model answers.
    chat: InstantChat | None
    # Whether the server takes Sayline's messages and sends its events.
    is_ours: bool

    def worker_pid(self, role: str) -> int | None:
        """The process that listens on the socket of one of Sayline's models, if that has loaded."""
        for folder in self.program.log.parent.glob("sayline-*"):
            with socket.socket(socket.AF_UNIX) as link:
                if link.connect_ex(str(WorkerAddress(folder, role).socket)) == 0:
                    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                    return int(struct.unpack("3i", credentials)[0])
        return None


def agent_options(settings: Settings) -> dict[str, str]:
    """The options that were given for the server. The rest keep their defaults."""
    given = {name: getattr(settings, name) for name in AGENT_OPTIONS}
    return {
        name: ",".join(value) if isinstance(value, tuple) else str(value)
        for name, value in given.items()
        if value != OPTIONS[name].default
    }


@asynccontextmanager
async def sayline_agent(
    options: Mapping[str, str], chat: InstantChat | None
) -> AsyncIterator[Server]:
    remote = {"llm_url": chat.url, "llm_model": "any"} if chat else {}
    async with running_sayline({"agent": "true", **options, **remote}) as (program, http):
        yield Server(program, http, chat, is_ours=True)


@asynccontextmanager
async def pipecat_agent(
    python: str, settings: Settings, chat: InstantChat
) -> AsyncIterator[Server]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        # The script is copied, because its folder comes first on the import path, and a file of
        # ours could hide a module there.
        script = shutil.copy(Path(__file__).with_name("pipecat_server.py"), folder)
        voice, *_ = find_voices(PIPER_VOICES)
        whisper = _link_whisper(settings, folder / "whisper")
        given = [script, whisper, settings.stt_language or "en", voice.model, chat.url]
        environ = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
        program = Program([python, *map(str, given)], environ, folder / "Pipecat")
        await stack.enter_async_context(listening(program, signal.SIGKILL))
        http = await stack.enter_async_context(aiohttp.ClientSession(f"http://{program.address}"))
        yield Server(program, http, chat, is_ours=False)


def _link_whisper(settings: Settings, folder: Path) -> Path:
    """Sayline's own Whisper, with its tokenizer beside it, where faster-whisper looks for that."""
    local_name = None if settings.stt_url else settings.stt_model
    model = find_model(local_name or "base")
    files = {path.name: path for path in model.converted().iterdir()}
    if model.tokenizer:
        files["tokenizer.json"] = model.tokenizer
    folder.mkdir()
    for name, path in files.items():
        (folder / name).symlink_to(path.absolute())
    return folder
