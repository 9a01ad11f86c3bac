"""Starts the transcriber that the settings ask for. Run as a module, it is Whisper's worker."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from sayline.engines import EngineSpec
from sayline.logs import start_logging
from sayline.settings import Settings, UsageError
from sayline.worker import module_command
from stt_engine.checkpoint import find_model
from stt_engine.interface import Transcriber
from stt_engine.remote import DEFAULT_MODEL, RemoteTranscriber
from stt_engine.worker import Ear, WorkerTranscriber, run_transcriber
from tts_engine.worker.process import keep_worker

# NumPy would otherwise start a thread for each core, to share out a millisecond's work.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Transcription:
    # None unless the settings ask for one.
    transcriber: Transcriber | None = None
    _started: Callable[[], Awaitable[None]] | None = None

    async def ready(self) -> None:
        """Raises `ModelError` if it cannot start."""
        if self._started:
            await self._started()


@asynccontextmanager
async def running_transcriber(settings: Settings) -> AsyncIterator[Transcription]:
    _check_options(settings)
    if settings.stt_url:
        remote = RemoteTranscriber(settings.stt_url, settings.stt_key, settings.stt_model)
        try:
            yield Transcription(remote, lambda: remote.try_out(settings.stt_language))
        finally:
            await remote.close()
    elif settings.stt_model and settings.stt_model != "none":
        # Not `--worker-python`: that environment is made to suit a speech engine.
        python = module_command(EngineSpec(), "sayline.transcription")
        command = [*python, settings.stt_model, settings.stt_language or ""]
        async with keep_worker(
            "The transcriber's worker", command, os.environ | _ONE_THREAD, WorkerTranscriber
        ) as worker:
            yield Transcription(worker.client, worker.ready)
    else:
        yield Transcription()


def check(settings: Settings, download: bool) -> str:
    """A line for `sayline doctor`. Raises `ModelError` or `UsageError`."""
    _check_options(settings)
    if not (settings.stt_url or settings.stt_model):
        return 'none; with --stt-model or --stt-url, a "yeah" does not stop the voice'
    if settings.stt_model and not settings.stt_url:
        find_model(settings.stt_model, download=download)
    asyncio.run(_start_and_stop(settings))
    runs = "answers on the server" if settings.stt_url else "loads"
    language = settings.stt_language or "detected, which is slower than with --stt-language"
    return f"{settings.stt_model or DEFAULT_MODEL} {runs}; the language is {language}"


async def _start_and_stop(settings: Settings) -> None:
    async with running_transcriber(settings) as transcription:
        await transcription.ready()


def _check_options(settings: Settings) -> None:
    if settings.stt_key and not settings.stt_url:
        raise UsageError("--stt-key needs --stt-url.")


def _work(model: str, language: str, socket_path: str) -> int:
    def load() -> Ear:
        from stt_engine.whisper import Whisper  # the server itself never loads CTranslate2

        whisper = Whisper(model)
        whisper.require(language)
        return whisper

    start_logging()
    return run_transcriber(load, Path(socket_path))


if __name__ == "__main__":
    sys.exit(_work(*sys.argv[1:]))
