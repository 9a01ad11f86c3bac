"""Runs in Pipecat's own environment: speaks a text through its pipeline, into a file."""

import asyncio
import sys
from pathlib import Path

from pipecat.frames.frames import ErrorFrame, TTSAudioRawFrame, TTSSpeakFrame
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.tests.utils import run_test


async def speak(url, key, text):
    service = OpenAITTSService(base_url=url, api_key=key, stop_frame_timeout_s=60)
    down, up = await run_test(service, frames_to_send=[TTSSpeakFrame(text)], start_timeout=60)
    assert not [frame for frame in up if isinstance(frame, ErrorFrame)]
    frames = [frame for frame in down if isinstance(frame, TTSAudioRawFrame)]
    assert {frame.sample_rate for frame in frames} == {24000}
    return b"".join(frame.audio for frame in frames)


if __name__ == "__main__":
    *arguments, output = sys.argv[1:]
    Path(output).write_bytes(asyncio.run(speak(*arguments)))
