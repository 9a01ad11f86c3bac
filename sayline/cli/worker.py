"""`sayline worker`: keeps one engine running for the servers on other machines."""

import asyncio
import logging
import signal
import socket
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address

from sayline.app.engine_spec import EngineSpec
from sayline.app.engine_worker import supervised_worker
from sayline.app.open_files import allow_more_sockets
from sayline.settings.options import Settings, UsageError
from sayline_core.peers import family_of
from tts_engine.worker.server import TcpBind

logger = logging.getLogger(__name__)


async def serve_worker(settings: Settings) -> None:
    """SIGTERM drains, and Ctrl-C stops at once."""
    if not (ip_address(settings.host).is_loopback or settings.worker_secret):
        raise UsageError(f"--host {settings.host} lets other machines in. Give --worker-secret.")
    spec = EngineSpec.of(settings)
    allow_more_sockets()
    stop_requested, interrupted = asyncio.Event(), asyncio.Event()

    def stop(number: signal.Signals) -> None:
        if number is signal.SIGINT:
            interrupted.set()
        stop_requested.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop, number)

    with _reserved_port(settings.host, settings.port) as port:
        tcp_bind = TcpBind(settings.host, port, settings.worker_secret)
        async with supervised_worker(spec, tcp_bind=tcp_bind) as worker:
            host = f"[{tcp_bind.host}]" if ":" in tcp_bind.host else tcp_bind.host
            logger.info("Loading the model, to listen at http://%s:%d", host, port)
            if not await _finishes_before(worker.ready(), stop_requested.wait()):
                return
            logger.info("Ready")
            await stop_requested.wait()
            worker.retiring = True
            logger.info("Finishing the utterances under way")
            cut_off = asyncio.sleep(settings.drain_timeout), interrupted.wait()
            if not await _finishes_before(worker.client.drain(), *cut_off):
                logger.info("Leaving the rest to other workers")


@contextmanager
def _reserved_port(host: str, port: int) -> Iterator[int]:
    """Binds the port without listening, so that clients are refused while the model loads."""
    with socket.socket(family_of(host)) as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            held.bind((host, port))
        except OSError as error:
            raise UsageError(f"Cannot listen: {error.strerror}. Check --host and --port.") from None
        yield held.getsockname()[1]


async def _finishes_before(work: Awaitable[None], *others: Awaitable[object]) -> bool:
    tasks = [asyncio.ensure_future(each) for each in (work, *others)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    if tasks[0] in done:
        tasks[0].result()
    return tasks[0] in done
