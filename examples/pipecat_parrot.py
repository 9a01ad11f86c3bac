"""A Pipecat pipeline that hears and speaks through Sayline: it repeats what a recording says.

    pip install pipecat-ai    # in an environment apart from the server's
    python examples/pipecat_parrot.py question.wav answer.wav

The recording is 16-bit mono. In a live bot, a transport takes the place of both files, and a chat
model that of the parrot.
"""

import asyncio
import os
import sys
import wave

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.workers.runner import WorkerRunner

# All that it takes. The server checks the key only if it has --api-key.
SAYLINE = {
    "base_url": os.environ.get("SAYLINE_URL", "http://127.0.0.1:8000") + "/v1",
    "api_key": "unused",
}


class Parrot(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TranscriptionFrame):
            frame = frames.TTSSpeakFrame(f"You said: {frame.text}")
        await self.push_frame(frame, direction)


class Recorder(FrameProcessor):
    def __init__(self, file):
        super().__init__()
        self._file = file

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TTSAudioRawFrame):
            self._file.writeframes(frame.audio)
        await self.push_frame(frame, direction)


async def repeat(question, answer):
    rate, audio = question.getframerate(), question.readframes(question.getnframes())
    ear, voice = OpenAISTTService(**SAYLINE), OpenAITTSService(**SAYLINE, stop_frame_timeout_s=30)
    worker = PipelineWorker(
        Pipeline([ear, Parrot(), voice, Recorder(answer)]),
        params=PipelineParams(audio_in_sample_rate=rate, audio_out_sample_rate=24000),
    )

    @worker.event_handler("on_pipeline_started")
    async def play_question(*_):
        await worker.queue_frame(frames.VADUserStartedSpeakingFrame())
        await worker.queue_frame(frames.InputAudioRawFrame(audio, rate, num_channels=1))
        await worker.queue_frame(frames.VADUserStoppedSpeakingFrame())
        await worker.stop_when_done()

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()


with wave.open(sys.argv[1]) as question, wave.open(sys.argv[2], "wb") as answer:
    answer.setparams((1, 2, 24000, 0, "NONE", ""))
    asyncio.run(repeat(question, answer))
