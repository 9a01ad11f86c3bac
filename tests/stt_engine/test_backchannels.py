"""Real words over the voice, judged by Silero and Whisper, on a clock that waits for them."""

import asyncio

import numpy as np
import pytest

from media_server.audio.vad import SileroModel, packaged_silero
from media_server.call.call import Call
from media_server.call.messages import Say
from media_server.turns.listener import ListenerConfig
from sayline_core.audio.resampling import resample
from tests.support.agent import Ear
from tests.support.doubles import BenchLeg, ToneBackend, until
from tests.support.speaking import speak_whole
from tts_engine.engine.engine import Engine
from tts_engine.interface import SpeechRequest


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Okay.", ["speech.paused", "speech.resumed"]),
        ("Wait.", ["speech.paused", "caller.started", "speech.ended", "caller.stopped"]),
    ],
)
async def test_a_word_over_the_voice(piper, ear, words, expected):
    async with Engine(piper).running() as engine:
        chunks = await speak_whole(engine, SpeechRequest("en_US-john-medium"), words)
    spoken = resample(np.concatenate([chunk.pcm for chunk in chunks]), 22050, 16000)
    heard = []

    class Transcriber(Ear):
        async def transcribe(self, pcm, language):
            heard.append(ear.transcribe(pcm, language))
            return heard[-1]

    async with Engine(ToneBackend()).running() as engine:
        listener_config = ListenerConfig(SileroModel(packaged_silero()), Transcriber(), "en")
        call = Call(leg := BenchLeg(), engine, listener_config)
        running = asyncio.create_task(call.run(60))
        call.say(Say(text="a long text " * 10))
        await until(lambda: call.describe()["buffer_ms"])
        await leg.play(
            2.5, np.concatenate([np.zeros(8000, np.int16), spoken, np.zeros(32000, np.int16)])
        )
        assert [event["type"] for event in leg.events[1:]] == expected, heard
        assert words[:-1].lower() in heard[0].lower()
        call.end("hangup")
        await running
