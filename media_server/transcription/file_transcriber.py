"""Transcribes a file a passage at a time, so that a call's turn never waits for the whole of it."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from media_server.audio.vad import Vad
from media_server.call.leg import CALLER_RATE
from media_server.transcription.passages import Passage, find_passages
from media_server.turns.listener import ListenerConfig
from sayline_core.audio.decoding import decode_upload
from sayline_core.audio.pcm import Pcm, to_pcm
from stt_engine.interface import Transcription

MAX_FILE_S = 1800

# The VAD is given this many windows at a time, so that a short file can get in between.
_WINDOWS_AT_ONCE = 500
# A quiet file is made louder, but not so much that the hiss of an empty one is.
_MAX_GAIN = 30
# Less than this says too little of its language for the rest of the file to go by.
_SURE_OF_LANGUAGE_S = 3.0


@dataclass(frozen=True)
class Segment:
    start_s: float
    end_s: float
    result: Transcription


class FileTranscriber:
    def __init__(self, listener_config: ListenerConfig) -> None:
        self._listener_config = listener_config
        # There is one thread, since each busy thread competes with the calls for the GIL.
        self._thread = ThreadPoolExecutor(1, "file transcriber")

    async def decode(self, file: bytes) -> Pcm:
        """Returns the file's audio at `CALLER_RATE`. Raises `BadAudio`."""
        return await asyncio.wrap_future(self._thread.submit(_decode, file))

    async def segments(
        self, pcm: Pcm, language: str | None, prompt: str
    ) -> AsyncGenerator[Segment, None]:
        """Yields a segment a passage, with or without words. Raises `TranscriptionError`."""
        transcriber = self._listener_config.transcriber
        assert transcriber
        for passage in await self._passages(pcm):
            result = await transcriber.read(pcm[passage.heard], language, prompt)
            if _is_noise(result):
                result = Transcription("")
            if passage.end - passage.start >= _SURE_OF_LANGUAGE_S * CALLER_RATE:
                language = language or result.language
            yield Segment(passage.start / CALLER_RATE, passage.end / CALLER_RATE, result)

    async def _passages(self, pcm: Pcm) -> list[Passage]:
        vad = self._listener_config.new_vad()
        size = vad.window_samples
        windows = pcm[: len(pcm) - len(pcm) % size].reshape(-1, size)
        scores: list[float] = []
        for start in range(0, len(windows), _WINDOWS_AT_ONCE):
            job = self._thread.submit(_scores, vad, windows[start : start + _WINDOWS_AT_ONCE])
            scores += await asyncio.wrap_future(job)
        found = self._thread.submit(find_passages, pcm, np.array(scores, np.float32), size)
        return await asyncio.wrap_future(found)


def _decode(file: bytes) -> Pcm:
    samples = decode_upload(file, CALLER_RATE, MAX_FILE_S)
    samples /= max(samples.max(initial=0), -samples.min(initial=0), 1 / _MAX_GAIN)
    return to_pcm(samples)


def _is_noise(result: Transcription) -> bool:
    """Whisper's own rule: it doubts both that anybody spoke, and what it wrote."""
    return (result.no_speech_probability or 0) > 0.6 and (result.mean_log_probability or 0) < -1


def _scores(vad: Vad, windows: Pcm) -> list[float]:
    return [vad.score(window) for window in windows]
