"""Decodes a file to transcribe, and finds its speech. This job runs in a helper process."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from media_server.audio.vad import SileroModel, Vad, WebRtcVad
from media_server.call.leg import CALLER_RATE
from media_server.transcription.passages import find_passages
from sayline_core.audio.decoding import BadAudio, decode_file
from sayline_core.audio.pcm import to_pcm
from sayline_core.errors import ApiError

# A quiet file is made louder, but not so much that the hiss of an empty one is.
_MAX_GAIN = 30
_WINDOWS_AT_ONCE = 500


def decode_and_cut(
    file: BinaryIO, audio: BinaryIO, *, silero: Path | None, longest_s: int
) -> tuple[int, list[tuple[int, int, int, int]]]:
    """Writes PCM at `CALLER_RATE` to `audio`, and returns its length and its passages.

    Each passage is its start and end, and those of what the transcriber is to hear.
    """
    peak, length = 1 / _MAX_GAIN, 0
    try:
        for samples in decode_file(file, CALLER_RATE, longest_s):
            peak, length = max(peak, float(np.abs(samples).max())), length + len(samples)
            audio.write(samples.tobytes())
    except BadAudio as error:
        raise ApiError("invalid_request", f"file {error}", "file") from None
    if not length:
        return 0, []
    vad = SileroModel(silero)() if silero else WebRtcVad()
    scores = _normalize_and_score(audio, length, peak, vad)
    pcm = np.memmap(audio, np.int16, "r")
    passages = find_passages(pcm, np.array(scores, np.float32), vad.window_samples)
    return length, [(p.start, p.end, p.heard.start, p.heard.stop) for p in passages]


def _normalize_and_score(audio: BinaryIO, length: int, peak: float, vad: Vad) -> list[float]:
    """Rewrites the file's floats in place as PCM, which is half their size."""
    scores: list[float] = []
    size = vad.window_samples
    step = _WINDOWS_AT_ONCE * size
    for start in range(0, length, step):
        audio.seek(4 * start)
        pcm = to_pcm(np.frombuffer(audio.read(4 * step), np.float32) / np.float32(peak))
        audio.seek(2 * start)
        audio.write(pcm.data)
        scores += map(vad.score, pcm[: len(pcm) - len(pcm) % size].reshape(-1, size))
    audio.truncate(2 * length)
    return scores
