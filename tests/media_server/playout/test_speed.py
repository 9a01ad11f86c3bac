import asyncio

import numpy as np
import pytest

from media_server.playout.speed import VariableSpeed
from tests.support.audio import pitch
from tests.support.doubles import CHAR_S, PAUSE_S, ToneBackend, until
from tts_engine.engine.engine import Engine
from tts_engine.interface import LEAD_S, SpeechRequest

TEXT = "One thing is said here. And then there is another one."


@pytest.fixture
async def voice():
    async with Engine(ToneBackend()).running() as engine:
        yield VariableSpeed(engine)


@pytest.mark.parametrize("speed", [0.25, 0.8, 1, 1.5])
async def test_length_changes_and_pitch_does_not(voice, speed):
    voice.speed, chunks = speed, []
    async with asyncio.timeout(20), voice.speak(SpeechRequest()) as utterance:
        utterance.add_text(TEXT)
        utterance.end_text()
        async for chunk in utterance:
            chunks.append(chunk)
            utterance.report_played(sum(len(each.pcm) for each in chunks))
    pcm = np.concatenate([chunk.pcm for chunk in chunks])
    assert len(pcm) / 24000 == pytest.approx((len(TEXT) * CHAR_S + PAUSE_S) / speed, rel=0.05)
    assert pitch(pcm) == pytest.approx(440, abs=3)
    assert chunks[-1].span[1] == len(TEXT) and chunks[-1].drained


async def test_a_listener_gets_as_much_fast_speech_ahead_as_it_may_wait_for(voice):
    voice.speed, chunks = 1.5, []

    async def listen(utterance):
        async for chunk in utterance:
            chunks.append(chunk)

    async with voice.speak(SpeechRequest()) as utterance:
        utterance.add_text(TEXT)
        utterance.end_text()
        listener = asyncio.create_task(listen(utterance))
        await until(lambda: sum(len(chunk.pcm) for chunk in chunks) > 0.85 * LEAD_S * 24000)
        assert not listener.done()
        listener.cancel()
