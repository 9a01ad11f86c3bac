"""With Piper speaking, Whisper listening, and Pipecat as the client."""

import asyncio
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.audio import words
from tests.support.environments import python_with
from tests.support.servers import tone_server
from tests.support.speech import decode, pcm_of, samples, speak

HERE = Path(__file__).parent
TEXT = "The weather is lovely today. We should go for a walk."


@pytest.fixture(scope="session")
def pipecat_python():
    return python_with("pipecat")


def voice_pitch(pcm, rate=24000):
    """The median over the loud frames, by autocorrelation."""
    frames = pcm[: len(pcm) // 1024 * 1024].reshape(-1, 1024).astype(float)
    loud = frames[frames.std(axis=1) > pcm.std()]
    similarity = np.fft.irfft(np.abs(np.fft.rfft(loud, 2048)) ** 2)
    return np.median(rate / (similarity[:, 60:400].argmax(axis=1) + 60))


async def test_faster_speech_has_the_same_words_and_pitch(piper, whisper):
    async with tone_server(piper) as http:
        usual = await pcm_of(http, TEXT, voice="onyx")
        faster = decode(await speak(http, input=TEXT, voice="onyx", speed=1.5))
    assert len(faster) == pytest.approx(len(usual) / 1.5, abs=2400)
    assert voice_pitch(faster) == pytest.approx(voice_pitch(usual), rel=0.08)
    assert whisper(faster, 24000) == words(TEXT)


async def test_pipecat_speaks_through_it(piper, pipecat_python, tmp_path):
    async with tone_server(piper, api_key=("key",)) as http:
        http.headers["Authorization"] = "Bearer key"
        expected = await pcm_of(http, TEXT, voice="alloy")
        arguments = [f"{http._base_url}/v1", "key", TEXT, tmp_path / "pcm"]
        command = [pipecat_python, "-I", HERE / "pipecat_client.py", *arguments]
        await asyncio.to_thread(subprocess.run, command, check=True, timeout=200)
    heard = samples((tmp_path / "pcm").read_bytes())
    assert len(heard) > 48000
    np.testing.assert_allclose(heard, expected, atol=16)
