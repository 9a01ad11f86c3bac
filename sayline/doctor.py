"""`sayline doctor`: what was found, what is missing, and what to do about it."""

import asyncio
import platform
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from importlib import import_module
from importlib.metadata import version

from media_server.peers import family_of
from sayline.assembly import worker_client, worker_name
from sayline.engines import EngineSpec, cuda_gpu, has_nvidia_driver, missing_orpheus_packages
from sayline.settings import Settings, UsageError
from sayline.worker import module_command, supervised_worker
from tts_engine.interface import Chunk, ModelError, SpeechError, SpeechRequest, Status
from tts_engine.worker.client import WorkerClient

_SENTENCE = "Hello, how can I help you today?"
_IMPORT_TIMEOUT_S = 60

_Reach = Callable[[], AbstractAsyncContextManager[WorkerClient]]


def doctor(settings: Settings, *, download: bool, speak: bool) -> bool:
    """Print a line for each check. Returns whether `sayline serve` has all that it needs."""
    spec, extras = EngineSpec.of(settings), EngineSpec.extras(settings)
    verdicts = [
        _report("Python", lambda: f"{platform.python_version()} on {platform.system()}"),
        _report("WebRTC", _webrtc),
    ]
    for url in settings.worker:
        reach = partial(_remote, url, settings.worker_secret)
        found = _report("Worker", partial(_worker, url, reach))
        verdicts.append(found and (not speak or _speech(reach)))
    local = [*extras.values()]
    if settings.gpus or not settings.worker:
        local.insert(0, spec)
        if not spec.worker_python:
            verdicts.append(_report("GPU", lambda: _gpu(spec)))
    for each in local:
        found = _engine(each, download=download)
        verdicts.append(found and (not speak or _speech(partial(_local, each))))
    verdicts.append(_report("Barge-in", lambda: _vad(settings)))
    for name in ("Listening", "Chat", "Turns"):
        verdicts.append(_report(name, partial(_model, name, settings, download)))
    verdicts.append(_report("Port", lambda: _port(settings)))
    return all(verdicts)


def _engine(spec: EngineSpec, *, download: bool) -> bool:
    if spec.worker_python:
        return _report("Worker", lambda: _other_python(spec))
    _report("Engine", spec.choose)
    return _report("Model", lambda: spec.fetch(download=download))


def _report(name: str, check: Callable[[], str]) -> bool:
    try:
        return _line(name, check(), well=True)
    except (ModelError, UsageError) as error:
        return _line(name, str(error), well=False)
    except ImportError as error:
        return _line(name, f"{error}. Install Sayline again.", well=False)


def _line(name: str, finding: str, *, well: bool) -> bool:
    print(f"{'ok' if well else 'problem':<8} {name:<9} {finding}", flush=True)
    return well


def _webrtc() -> str:
    import_module("media_server.webrtc.leg")
    return f"aiortc {version('aiortc')}, PyAV {version('av')}"


def _other_python(spec: EngineSpec) -> str:
    command = [*module_command(spec, "sayline"), "--help"]
    try:
        subprocess.run(command, capture_output=True, check=True, timeout=_IMPORT_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError) as error:
        raise UsageError(f"{spec.worker_python} cannot run Sayline. Install it there.") from error
    return f"{spec.worker_python}; --speak fetches its model and tries it"


def _worker(url: str, reach: _Reach) -> str:
    async def ask() -> Status:
        async with reach() as client:
            return await client.status()

    name = worker_name(url)
    try:
        status = asyncio.run(ask())
    except SpeechError as error:
        raise UsageError(f"{name}: {error}") from error
    return f"{name}: {status.active_requests} of {status.max_concurrent} seats in use"


def _gpu(spec: EngineSpec) -> str:
    if card := cuda_gpu():
        from tts_engine.placement import Placement

        return f"{card}, torch {version('torch')}, {Placement.best(spec.precision).llm_path}"
    if not has_nvidia_driver():
        return "no NVIDIA GPU; Orpheus needs one to speak in real time"
    if missing_orpheus_packages():
        return "there is an NVIDIA driver; to use it, install Sayline with its extra [orpheus]"
    return (
        f"torch {version('torch')} finds no GPU; it may be a CPU build, or too new for the driver"
    )


def _vad(settings: Settings) -> str:
    from sayline.listening import load_vad

    load_vad(settings)()
    return settings.vad


def _model(name: str, settings: Settings, download: bool) -> str:
    from sayline.doctor_models import CHECKS

    return asyncio.run(CHECKS[name](settings, download))


def _port(settings: Settings) -> str:
    family = family_of(settings.host)
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise UsageError(f"{error.strerror}. Give another --host or --port.") from error
    return f"{settings.port} is free on {settings.host}"


@asynccontextmanager
async def _local(spec: EngineSpec) -> AsyncIterator[WorkerClient]:
    async with supervised_worker(spec) as worker:
        await worker.ready()
        yield worker.client


@asynccontextmanager
async def _remote(url: str, secret: str | None) -> AsyncIterator[WorkerClient]:
    client = worker_client(url, secret)
    try:
        yield client
    finally:
        await client.close()


def _speech(reach: _Reach) -> bool:
    try:
        status, arrivals, audio_s = asyncio.run(_speak(reach))
    except (ModelError, SpeechError) as error:
        return _line("Speech", str(error), well=False)
    _line("Runs on", f"{status.setup}; {status.memory_bytes / 1e9:.1f} GB in use", well=True)
    for fallback in status.fallbacks:
        _line("Fast path", fallback, well=False)
    if not status.voices.names:
        return _line("Speech", "it is warm, and speaks in voices that are registered", well=True)
    speed = audio_s / arrivals[-1]
    timing = (
        f"first audio after {arrivals[0] * 1000:.0f} ms; {audio_s:.2f} s of speech in "
        f"{arrivals[-1]:.2f} s, {speed:.1f} times real time"
    )
    in_time = _line("Speech", timing + ": too slow for a call" * (speed < 1), well=speed >= 1)
    return in_time and not status.fallbacks


async def _speak(reach: _Reach) -> tuple[Status, list[float], float]:
    """Through a real worker. Gives when each chunk came, and how long they play in all."""
    arrivals, samples = [], 0
    async with reach() as client:
        if not (status := await client.status()).voices.names:
            return status, [], 0.0
        began = time.monotonic()
        async with client.speak(SpeechRequest()) as utterance:
            utterance.add_text(_SENTENCE)
            utterance.end_text()
            async for item in utterance:
                if not isinstance(item, Chunk):
                    raise SpeechError(item.message)
                arrivals.append(time.monotonic() - began)
                samples += len(item.pcm)
                audio_s = samples / item.sample_rate
                utterance.report_played(samples)
        return await client.status(), arrivals, audio_s
