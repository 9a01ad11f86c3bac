"""`sayline serve`: puts the server together and runs it until it is told to stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from media_server.audio.vad import SileroModel, Vad, WebRtcVad, packaged_silero
from media_server.calls import Calls
from media_server.listener import Hearing
from media_server.turns import BACKCHANNELS, STOP_WORDS, TurnSettings
from media_server.voices.library import open_library
from media_server.webrtc.leg import WebRtcLeg
from media_server.webrtc.ports import Network, Ports
from sayline.assembly import running_engines
from sayline.engines import EngineSpec
from sayline.settings import Settings, UsageError
from sayline.transcription import running_transcriber
from signaling.access import Access, is_loopback
from signaling.app import create_app
from stt_engine.interface import Transcriber
from tts_engine.interface import Synthesizer

logger = logging.getLogger(__name__)


async def serve(settings: Settings) -> None:
    if not (is_loopback(settings.host) or settings.api_key or settings.no_auth):
        raise UsageError(
            f"--host {settings.host} lets other machines in. "
            "Give --api-key, or --no-auth if anyone who can reach it may use it."
        )
    this_task = asyncio.current_task()
    assert this_task
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, this_task.cancel)
    with suppress(asyncio.CancelledError):
        async with (
            running_engines(EngineSpec.of(settings), EngineSpec.extras(settings)) as engines,
            running_transcriber(settings) as transcription,
            listening(settings, engines.synthesizer, transcription.transcriber) as url,
        ):
            logger.info("Listening at %s; loading the voice", url)
            gc.freeze()  # a full collection would otherwise walk every import, and delay packets
            await asyncio.gather(engines.ready(), transcription.ready())
            logger.info("Ready: open %s", url)
            await asyncio.Event().wait()


@asynccontextmanager
async def listening(
    settings: Settings, synthesizer: Synthesizer, transcriber: Transcriber | None = None
) -> AsyncIterator[str]:
    """Take calls, and give the server's URL."""
    async with AsyncExitStack() as stack:
        library = await stack.enter_async_context(open_library(synthesizer, settings.data_folder))
        calls = Calls(library, _hearing(settings, transcriber), settings.max_calls)
        ports = Ports(_network(settings))
        access = Access(settings.api_key, settings.cors_origin, local_only=not settings.no_auth)
        app = create_app(calls, library, lambda: WebRtcLeg(ports), access, page_folder())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stack.callback(ports.close)
        stack.push_async_callback(calls.close)
        try:
            await ports.open()
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            raise UsageError(
                f"Cannot listen: {error.strerror}. Check --host, --port, --rtc-host and --rtc-port."
            ) from error
        host, port = runner.addresses[0][:2]
        host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        yield f"http://{host}:{port}"


def _hearing(settings: Settings, transcriber: Transcriber | None) -> Hearing:
    turns = TurnSettings(
        backchannels=settings.backchannels or BACKCHANNELS,
        stop_words=settings.stop_words or STOP_WORDS,
    )
    return Hearing(load_vad(settings), transcriber, settings.stt_language, turns)


def load_vad(settings: Settings) -> Callable[[], Vad]:
    if settings.vad == "webrtc":
        return WebRtcVad
    return SileroModel(Path(settings.vad_model) if settings.vad_model else packaged_silero())


def page_folder() -> Path:
    """In a wheel the page is package data. In a checkout it lies beside the packages."""
    package = Path(__file__).parent
    return package / "web" if (package / "web").is_dir() else package.parent / "web"


def _network(settings: Settings) -> Network:
    host, public_ip = settings.host, settings.public_ip
    if public_ip and is_loopback(host) and not is_loopback(public_ip):
        # HTTP comes through a proxy on this machine, but audio comes straight from outside.
        host = "::" if ":" in public_ip else "0.0.0.0"
    return Network(settings.rtc_host or host, settings.rtc_port, public_ip, settings.stun_server)
