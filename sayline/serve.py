"""`sayline serve`: puts the server together and runs it until it is told to stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from media_server.agent.agent import Thinking
from media_server.agent.reply import Manner
from media_server.audio.vad import SileroModel, Vad, WebRtcVad, packaged_silero
from media_server.calls import Calls
from media_server.listener import Hearing
from media_server.turns import BACKCHANNELS, STOP_WORDS, TurnSettings
from media_server.voices.library import open_library
from media_server.webrtc.leg import WebRtcLeg
from media_server.webrtc.ports import Network, Ports
from sayline.assembly import running_engines
from sayline.companions import Companions, running_companions
from sayline.engines import EngineSpec
from sayline.phones import running_phones
from sayline.settings import Settings, UsageError
from signaling.access import Access, is_loopback
from signaling.app import Lines, create_app
from signaling.telephony.proof import CarrierProof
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
            running_companions(settings) as companions,
            listening(settings, engines.synthesizer, companions) as url,
        ):
            logger.info("Listening at %s; loading the models", url)
            gc.freeze()  # a full collection would otherwise walk every import, and delay packets
            await asyncio.gather(engines.ready(), companions.ready())
            logger.info("Ready: open %s", url)
            await asyncio.Event().wait()


@asynccontextmanager
async def listening(
    settings: Settings, synthesizer: Synthesizer, companions: Companions | None = None
) -> AsyncIterator[str]:
    """Take calls, and give the server's URL."""
    companions = companions or Companions()
    async with AsyncExitStack() as stack:
        library = await stack.enter_async_context(open_library(synthesizer, settings.data_folder))
        hearing, thinking = _hearing(settings, companions), _thinking(settings, companions)
        calls = Calls(library, hearing, settings.max_calls, thinking=thinking)
        ports = Ports(_network(settings))
        access = Access(settings.api_key, settings.cors_origin, local_only=not settings.no_auth)
        carriers = CarrierProof(
            settings.public_url, settings.twilio_auth_token, settings.carrier_secret
        )
        dial = await stack.enter_async_context(running_phones(settings, calls))
        lines = Lines(lambda: WebRtcLeg(ports), carriers, dial)
        app = create_app(calls, library, lines, access, page_folder(), companions.has_loaded)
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


def _hearing(settings: Settings, companions: Companions) -> Hearing:
    turns = TurnSettings(
        turn_detection="semantic_vad" if settings.turn_detection == "semantic_vad" else "silence",
        backchannels=settings.backchannels or BACKCHANNELS,
        stop_words=settings.stop_words or STOP_WORDS,
    )
    return Hearing(
        load_vad(settings),
        companions.transcriber,
        settings.stt_language,
        turns,
        transcribes_backchannels=bool(settings.stt_model or settings.stt_url),
        judge=companions.judge,
    )


def _thinking(settings: Settings, companions: Companions) -> Thinking:
    if settings.agent and not (companions.transcriber and companions.responder):
        raise UsageError("--agent needs a transcriber and a chat model, and one of them is none.")
    manner = Manner(
        settings.instructions or Manner.instructions,
        fallback=settings.fallback_text or Manner.fallback,
        patience_s=settings.llm_timeout,
    )
    return Thinking(companions.responder, settings.agent, manner, settings.greeting)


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
