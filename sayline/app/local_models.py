"""The models that listen and answer on this machine. Run as a module, it is one's worker."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from chat_engine import checkpoint as llama_files
from chat_engine.worker import LocalChatModel, run_chat_model
from sayline.app.engine_spec import EngineSpec
from sayline.app.engine_worker import module_command
from sayline.settings.options import Settings
from sayline_core.fallbacks import Fallbacks
from sayline_core.job_worker import JobClient, failure_mark
from sayline_core.logs.setup import start_logging
from sayline_core.supervisor import supervise_process
from stt_engine import checkpoint as whisper_files
from stt_engine import end_of_turn as judge
from stt_engine.worker import SttModel, run_transcriber

Role = Literal["transcriber", "chat model", "turn model"]
State = Literal["loading", "ready", "failed"]

# NumPy would otherwise start a thread for each core, to share out a millisecond's work.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class LocalModel:
    role: Role
    # Empty for the published Smart Turn.
    name: str
    # Whether it was asked for. If not, the server neither waits for it nor stops without it.
    required: bool
    language: str = ""

    def fetch(self, *, download: bool) -> None:
        """Raises `ModelError` if its files are not here, and cannot or may not be downloaded."""
        finders: dict[Role, Callable[..., object]] = {
            "transcriber": whisper_files.find_model,
            "chat model": llama_files.find_model,
            "turn model": judge.find_model,
        }
        finders[self.role](self.name, download=download)


def local_models(settings: Settings) -> dict[Role, LocalModel]:
    models = [LocalModel("turn model", settings.turn_model or "", bool(settings.turn_model))]
    if not settings.stt_url and settings.stt_model != "none":
        name = whisper_files.full_name(settings.stt_model or whisper_files.DEFAULT_SIZE)
        required = bool(settings.stt_model or settings.agent)
        models.append(LocalModel("transcriber", name, required, settings.stt_language or ""))
    if not settings.llm_url and settings.llm_model != "none":
        name = llama_files.full_name(settings.llm_model or llama_files.DEFAULT_SIZE)
        models.append(LocalModel("chat model", name, bool(settings.llm_model or settings.agent)))
    return {model.role: model for model in models}


class WorkerAddress:
    """Where every process of a server finds one model's worker, and learns how it stands."""

    def __init__(self, folder: Path, role: Role) -> None:
        # A link to the worker's own, from when it first answers.
        self.socket = folder / role.split()[0]
        self._bell = self.socket.with_suffix(".bell")

    @property
    def state(self) -> State:
        if self.socket.is_symlink():
            return "ready"
        return "failed" if failure_mark(self.socket).exists() else "loading"

    def give_up(self) -> None:
        failure_mark(self.socket).touch()

    async def summon(self) -> None:
        with suppress(OSError):  # it has been summoned already
            _, writer = await asyncio.open_unix_connection(self._bell)
            writer.close()

    async def until_summoned(self) -> None:
        summoned = asyncio.Event()

        def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.close()
            summoned.set()

        with closing(await asyncio.start_unix_server(answer, self._bell)):
            await summoned.wait()


@asynccontextmanager
async def running_model(model: LocalModel, address: WorkerAddress) -> AsyncIterator[str]:
    """Entering waits until it has loaded, or raises `ModelError`. It is then kept running.

    Gives what it runs on, if its worker tells.
    """
    # Not `--worker-python`: that environment is made to suit a speech engine.
    python = module_command(EngineSpec(), "sayline.app.local_models")
    command = [*python, model.role, model.name, model.language]
    sockets: list[Path] = []

    def connect(socket_path: Path) -> JobClient:
        sockets.append(socket_path)
        return JobClient(socket_path)

    name = f"The {model.role}'s worker"
    async with supervise_process(name, command, os.environ | _ONE_THREAD, connect) as worker:
        await worker.ready()
        address.socket.symlink_to(sockets[0])
        yield str(worker.first_status)


def _work(role: str, name: str, language: str, socket_path: str) -> int:
    # The imports are here so that the server itself never loads CTranslate2.
    def whisper() -> SttModel:
        from stt_engine.whisper import Whisper

        model = Whisper(name, Fallbacks.of_worker(Path(socket_path)))
        model.require(language)
        return model

    def llama() -> LocalChatModel:
        from chat_engine.llama import Llama

        return Llama(name)

    def smart_turn() -> judge.TurnModel:
        from stt_engine.smart_turn import SmartTurn

        return SmartTurn(name)

    start_logging()
    if role == "transcriber":
        return run_transcriber(whisper, Path(socket_path))
    if role == "chat model":
        return run_chat_model(llama, Path(socket_path))
    return judge.run_end_of_turn_detector(smart_turn, Path(socket_path))


if __name__ == "__main__":
    sys.exit(_work(*sys.argv[1:]))
