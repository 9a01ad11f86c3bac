"""Transcribes a file a passage at a time, so that a call's turn never waits for the whole of it."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np

from media_server.audio.vad import SileroModel
from media_server.call.leg import CALLER_RATE
from media_server.transcription.decoding import decode_and_cut
from media_server.transcription.passages import Passage
from media_server.turns.listener import ListenerConfig
from sayline_core.offload.helper_processes import HelperProcesses
from sayline_core.offload.limit import ConcurrencyLimit
from sayline_core.offload.spool import read_range, temporary_file
from stt_engine.interface import Transcription

MAX_FILE_S = 1800
# Each of these has its decoded audio on disk, which is up to 58 MB.
FILES_AT_ONCE = 8

_DECODE_TIMEOUT_S = 300.0
# Less than this says too little of its language for the rest of the file to go by.
_SURE_OF_LANGUAGE_S = 3.0


@dataclass(frozen=True)
class Segment:
    start_s: float
    end_s: float
    result: Transcription


@dataclass(frozen=True)
class DecodedFile:
    # PCM at `CALLER_RATE`.
    audio: BinaryIO
    duration_s: float
    passages: Sequence[Passage]


class FileTranscriber:
    def __init__(self, listener_config: ListenerConfig, helpers: HelperProcesses) -> None:
        self._listener_config = listener_config
        self._helpers = helpers
        self._limit = ConcurrencyLimit(FILES_AT_ONCE)

    @asynccontextmanager
    async def decoded(self, file: BinaryIO) -> AsyncIterator[DecodedFile]:
        """Waits for the file's turn, which lasts as long as the block. Raises `ApiError`."""
        vad = self._listener_config.new_vad
        silero = vad.path if isinstance(vad, SileroModel) else None
        job = partial(decode_and_cut, silero=silero, longest_s=MAX_FILE_S)
        async with self._limit.slot(), temporary_file() as audio:
            length, found = await self._helpers.run(job, [file, audio], _DECODE_TIMEOUT_S)
            passages = [Passage(start, end, slice(*heard)) for start, end, *heard in found]
            yield DecodedFile(audio, length / CALLER_RATE, passages)

    async def segments(
        self, file: DecodedFile, language: str | None, prompt: str
    ) -> AsyncGenerator[Segment, None]:
        """Yields a segment a passage, with or without words. Raises `TranscriptionError`."""
        transcriber = self._listener_config.transcriber
        assert transcriber
        for passage in file.passages:
            heard = passage.heard
            data = await read_range(file.audio, 2 * heard.start, 2 * (heard.stop - heard.start))
            result = await transcriber.read(np.frombuffer(data, np.int16), language, prompt)
            if _is_noise(result):
                result = Transcription("")
            if passage.end - passage.start >= _SURE_OF_LANGUAGE_S * CALLER_RATE:
                language = language or result.language
            yield Segment(passage.start / CALLER_RATE, passage.end / CALLER_RATE, result)


def _is_noise(result: Transcription) -> bool:
    """Whisper's own rule: it doubts both that anybody spoke, and what it wrote."""
    return (result.no_speech_probability or 0) > 0.6 and (result.mean_log_probability or 0) < -1
