"""A real WebRTC call through tiny-orpheus with a lead-in, run as it would be on a GPU."""

import asyncio
import socket
import sys

import aiohttp
import numpy as np

from sayline.bench.simulators.webrtc_caller import dial
from tests.support.audio import words
from tests.support.servers import served
from tts_engine.worker.process import supervise

TEXT = "Hello, how can I help you today? The weather tomorrow will be warm and sunny."


async def test_whisper_hears_every_word_and_no_lead_in_is_played(tiny, whisper):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tests.support.lead_in", tiny.model, tiny.codec, port]
    async with supervise(list(map(str, command))) as worker:
        await worker.ready()
        status = await worker.client.status()
        assert "int8 with Triton kernels and CUDA graphs" in status.setup
        assert not status.fallbacks
        with served("--worker", f"http://127.0.0.1:{port}", ready=False) as server:
            await asyncio.to_thread(server.wait_for, "Ready")
            async with aiohttp.ClientSession(server.url) as http, dial(http) as caller:
                caller.send("say", text=TEXT, seed=0)
                caller.send("hangup")
                await caller.expect("call.ended", timeout=200)

    ended = await caller.expect("speech.ended")
    assert (ended["reason"], ended["heard_text"]) == ("completed", TEXT)
    speech_ms = sum(tiny.sentence(start)["samples"] for start in ("Hello", "The weather")) // 24
    assert speech_ms < ended["played_ms"] < speech_ms + 300  # a pause, and neither lead-in
    # A slow CPU leaves gaps, which are not what this is about.
    sound = [packet.pcm for packet in caller.received if np.abs(packet.pcm).max() > 3]
    assert whisper(np.concatenate(sound)) == words(TEXT)
