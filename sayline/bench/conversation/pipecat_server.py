# mypy: disable-error-code="import-not-found, misc"
"""Pipecat's agent, for `sayline bench conversation`. It runs in Pipecat's environment.

The pipeline has the order of Pipecat's own project template. Every setting is a default, and those
include Smart Turn. The arguments are Whisper's folder, the language, the voice and the chat server.
"""

import asyncio
import gc
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from aiohttp import web
from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.piper.tts import PiperTTSService
from pipecat.services.whisper.stt import WhisperSTTService
from pipecat.transcriptions.language import Language
from pipecat.transports.base_transport import TransportParams
from pipecat.transports.smallwebrtc.connection import SmallWebRTCConnection
from pipecat.transports.smallwebrtc.transport import SmallWebRTCTransport
from pipecat.workers.runner import WorkerRunner


def _agent(call_id: str, whisper: str, language: str, voice: str, chat_url: str) -> list[Any]:
    """The processors from the transcriber to the voice, and the one that records the replies."""
    stt_settings = WhisperSTTService.Settings(model=whisper, language=Language(language))
    # This must match callers.py.
    instructions = f"You answer the telephone. This is call {call_id}."
    llm_settings = OpenAILLMService.Settings(model="any", system_instruction=instructions)
    tts_settings = PiperTTSService.Settings(voice=Path(voice).stem)
    user, assistant = LLMContextAggregatorPair(
        LLMContext(), user_params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer())
    )
    return [
        WhisperSTTService(settings=stt_settings),
        user,
        OpenAILLMService(api_key="none", base_url=chat_url, settings=llm_settings),
        PiperTTSService(download_dir=Path(voice).parent, settings=tts_settings),
        assistant,
    ]


async def _run_call(connection: Any, agent: list[Any]) -> None:
    params = TransportParams(audio_in_enabled=True, audio_out_enabled=True)
    transport = SmallWebRTCTransport(connection, params)
    *speaking, assistant = agent
    worker = PipelineWorker(Pipeline([transport.input(), *speaking, transport.output(), assistant]))
    runner = WorkerRunner(handle_sigint=False)

    async def hang_up(*_: object) -> None:
        await runner.cancel()

    transport.add_event_handler("on_client_disconnected", hang_up)
    await runner.add_workers(worker)
    await runner.run()


async def _serve() -> None:
    async with asyncio.TaskGroup() as calls:

        async def answer(request: web.Request) -> web.Response:
            connection = SmallWebRTCConnection(ice_servers=[])
            # The models are loaded before the call is answered, so no turn waits for that.
            agent = _agent(connection.pc_id, *sys.argv[1:])
            await connection.initialize((await request.json())["sdp"], "offer")
            calls.create_task(_run_call(connection, agent))
            return web.json_response(connection.get_answer() | {"id": connection.pc_id})

        app = web.Application()
        app.router.add_post("/v1/calls", answer)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        gc.freeze()  # as ours does
        print(f"Listening at http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    # Left alone, Pipecat's aioice binds every address but loopback.
    vars(import_module("aioice.ice"))["get_host_addresses"] = lambda **_: ["127.0.0.1"]
    asyncio.run(_serve())
