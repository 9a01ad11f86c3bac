"""Turns an audio file from anyone into a recording to clone. All of this blocks."""

import hashlib
import json

import numpy as np

from sayline_core.audio.decoding import BadAudio, TooLong, decode_upload
from sayline_core.audio.pcm import Pcm, to_pcm
from sayline_core.errors import ApiError
from tts_engine.interface import MAX_REFERENCE_S, REFERENCE_RATE

# The longest recording fits, as 48 kHz stereo with 32-bit samples.
MAX_FILE_BYTES = 12 * 2**20

_MIN_S = 0.5
_SILENCE = 10 ** (-60 / 20)


def read_recording(data: bytes) -> Pcm:
    """Mono audio at `REFERENCE_RATE`, or an `ApiError` that says what is wrong with the file."""
    if len(data) > MAX_FILE_BYTES:
        raise too_large()
    try:
        samples = decode_upload(data, REFERENCE_RATE, MAX_REFERENCE_S)
    except BadAudio as error:
        raise refusal(f"{error}{'; 5 to 15 s are enough' * isinstance(error, TooLong)}") from None
    seconds = len(samples) / REFERENCE_RATE
    if seconds < _MIN_S:
        raise refusal(f"lasts {seconds:.2f} s, and must last at least {_MIN_S} s")
    if samples.std() < _SILENCE:
        raise refusal("is silent")
    # Floats may go past full scale, and would be clipped.
    return to_pcm(samples[: MAX_REFERENCE_S * REFERENCE_RATE] / max(1, np.abs(samples).max()))


def too_large() -> ApiError:
    return refusal(f"is over {MAX_FILE_BYTES >> 20} MiB; shorten it, or save it as FLAC")


def refusal(problem: str) -> ApiError:
    return ApiError("invalid_request", f"ref_audio {problem}", "ref_audio")


def digest_of(recording: Pcm, transcript: str, language: str | None) -> str:
    """Digests are stored, so a change here is a change of the store's format."""
    words = json.dumps([transcript, language]).encode()
    return hashlib.sha256(words + recording.astype("<i2").tobytes()).hexdigest()
