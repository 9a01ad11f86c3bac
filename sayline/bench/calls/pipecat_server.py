# mypy: disable-error-code="import-not-found, misc"
"""Pipecat's server, for `sayline bench calls`. It runs in Pipecat's environment, beside the probe.

The pipeline is the least that does the job: transport, Silero and speech, each at its defaults.
"""

import asyncio
import gc
import sys
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Any

from aiohttp import web
from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames.frames import TTSAudioRawFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.audio.vad_processor import VADProcessor
from pipecat.transports.base_transport import TransportParams
from pipecat.transports.smallwebrtc.connection import SmallWebRTCConnection
from pipecat.transports.smallwebrtc.transport import SmallWebRTCTransport
from pipecat.workers.runner import WorkerRunner
from probe import start_probe

# These match the values in server.py.
_SPEECH_RATE = 24000
_CHUNK_BYTES = 4096
_LEAD_S = 1.0


async def _run_call(connection: Any, speech: bytes) -> None:
    params = TransportParams(audio_in_enabled=True, audio_out_enabled=True)
    transport = SmallWebRTCTransport(connection, params)
    vad, output = VADProcessor(vad_analyzer=SileroVADAnalyzer()), transport.output()
    worker = PipelineWorker(Pipeline([transport.input(), vad, output]))
    started, stopped = asyncio.Event(), asyncio.Event()

    async def recite() -> None:
        await started.wait()
        loop = asyncio.get_running_loop()
        due = loop.time() - _LEAD_S
        for start in cycle(range(0, len(speech), _CHUNK_BYTES)):
            audio = speech[start : start + _CHUNK_BYTES]
            await output.queue_frame(TTSAudioRawFrame(audio, _SPEECH_RATE, 1))
            due += len(audio) / 2 / _SPEECH_RATE
            await asyncio.sleep(due - loop.time())

    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    transport.add_event_handler("on_client_disconnected", lambda *_: stopped.set())
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(runner.run())
        reciting = tasks.create_task(recite())
        await stopped.wait()
        reciting.cancel()
        await runner.cancel()


async def _serve(speech: bytes) -> None:
    async with asyncio.TaskGroup() as calls:

        async def answer(request: web.Request) -> web.Response:
            connection = SmallWebRTCConnection(ice_servers=[])
            await connection.initialize((await request.json())["sdp"], "offer")
            calls.create_task(_run_call(connection, speech))
            return web.json_response(connection.get_answer() | {"id": connection.pc_id})

        app = web.Application()
        app.router.add_post("/v1/calls", answer)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        gc.freeze()  # as ours does
        start_probe(f"http://127.0.0.1:{runner.addresses[0][1]}")
        await asyncio.Event().wait()


if __name__ == "__main__":
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    # Left alone, Pipecat's aioice binds every address but loopback.
    vars(import_module("aioice.ice"))["get_host_addresses"] = lambda **_: ["127.0.0.1"]
    asyncio.run(_serve(Path(sys.argv[1]).read_bytes()))
