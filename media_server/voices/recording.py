"""Turns an audio file from anyone into a recording to clone. All of this blocks."""

import hashlib
import io
import json
import re
import time
from collections.abc import Iterator
from itertools import chain, groupby

import av
import numpy as np
from av.container import InputContainer

from media_server.errors import CallError
from tts_engine.interface import MAX_REFERENCE_S, REFERENCE_RATE, Pcm, Samples, to_pcm

# The longest recording fits, as 48 kHz stereo with 32-bit samples.
MAX_FILE_BYTES = 12 * 2**20

_MIN_S = 0.5
_SILENCE = 10 ** (-60 / 20)
# Codecs pad their ends, and a container's idea of the length is only so exact.
_SLACK_S = 0.25
# A tag at the end of an MP3 file reads as a bad packet or two.
_MAX_BAD_PACKETS = 2
# A damaged header may give a rate for which the resampler's filter alone takes many seconds.
_RATES = range(4000, 384_001)
# Many times what any real file takes, whatever else the machine is doing.
_MAX_CPU_S = 5.0

# FFmpeg also reads playlists and scripts, which would have it open the files and URLs they name.
_SELF_CONTAINED = {
    "format_whitelist": "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,caf,au,amr,asf,wv",
    "protocol_whitelist": "none",
}
# A WAV file that was written as a stream gives a size at least this great, or none.
_UNKNOWN_RIFF_SIZE = 0x7FFF0000
_MP3_FRAME_COUNT = re.compile(rb"\0{8}(?:Xing|Info)\0\0\0")


def read_recording(data: bytes) -> Pcm:
    """Mono audio at `REFERENCE_RATE`, or a `CallError` that says what is wrong with the file."""
    if not data:
        raise refusal("is empty")
    if len(data) > MAX_FILE_BYTES:
        raise too_large()
    try:
        with av.open(
            io.BytesIO(data), "r", container_options=_SELF_CONTAINED, metadata_errors="ignore"
        ) as container:
            if not container.streams.audio:
                raise refusal("has no audio track")
            samples = np.concatenate([np.zeros(0, np.float32), *_mono(_frames(container))])
            seconds = len(samples) / REFERENCE_RATE
            if _ends_early(data) or seconds < _stated_seconds(container, data) - _SLACK_S:
                raise refusal(f"is cut short: the file ends after {seconds:.1f} s of audio")
    except (av.FFmpegError, ValueError):
        raise refusal(
            "is not audio, or is damaged or cut short; "
            "give a WAV, FLAC, MP3, Ogg, M4A, WebM or AIFF file"
        ) from None
    if seconds < _MIN_S:
        raise refusal(f"lasts {seconds:.2f} s, and must last at least {_MIN_S} s")
    if samples.std() < _SILENCE:
        raise refusal("is silent")
    # Floats may go past full scale, and would be clipped.
    return to_pcm(samples[: MAX_REFERENCE_S * REFERENCE_RATE] / max(1, np.abs(samples).max()))


def too_large() -> CallError:
    return refusal(f"is over {MAX_FILE_BYTES >> 20} MiB; shorten it, or save it as FLAC")


def refusal(problem: str) -> CallError:
    return CallError("invalid_request", f"ref_audio {problem}", "ref_audio")


def digest_of(recording: Pcm, transcript: str, language: str | None) -> str:
    """Part of the store's format."""
    words = json.dumps([transcript, language]).encode()
    return hashlib.sha256(words + recording.astype("<i2").tobytes()).hexdigest()


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Stops at the limit, since a small file can hold hours."""
    seconds, bad_packets, began = 0.0, 0, time.thread_time()
    for packet in container.demux(container.streams.audio[0]):
        if time.thread_time() - began > _MAX_CPU_S:
            raise refusal("takes too long to decode; save it as WAV or FLAC")
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            bad_packets += 1
            if bad_packets > _MAX_BAD_PACKETS:
                raise
            continue
        for frame in frames:
            if frame.sample_rate not in _RATES:
                raise refusal(f"has a sample rate of {frame.sample_rate} Hz; give 4 to 384 kHz")
            seconds += frame.samples / frame.sample_rate
            if seconds > MAX_REFERENCE_S + _SLACK_S:
                raise refusal(f"lasts over {MAX_REFERENCE_S} s; 5 to 15 s are enough")
            yield frame


def _mono(frames: Iterator[av.AudioFrame]) -> Iterator[Samples]:
    # Files that were joined may change their form on the way, which a resampler cannot.
    for _, run in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        resampler = av.AudioResampler("flt", rate=REFERENCE_RATE)
        blocks = [
            block.to_ndarray().reshape(block.samples, -1)
            for frame in chain(run, [None])
            for block in resampler.resample(frame)
        ]
        if blocks:
            yield _mix(np.concatenate(blocks))


def _mix(channels: Samples) -> Samples:
    """[samples, channels] to their mean; or to the loudest, if the rest are dead or cancel it."""
    if not (np.abs(channels) < 2**32).all():
        raise refusal("is damaged: some of its samples are not numbers")
    levels = channels.std(axis=0)
    mean: Samples = channels.mean(axis=1)
    return mean if mean.std() > 0.6 * levels.max() else channels[:, levels.argmax()]


def _stated_seconds(container: InputContainer, data: bytes) -> float:
    """How long the file says it is, or 0. Where it does not say, FFmpeg guesses from its size."""
    kind = container.format.name
    if kind in ("aac", "amr") or (kind == "mp3" and not _MP3_FRAME_COUNT.search(data)):
        return 0
    stream = container.streams.audio[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _ends_early(data: bytes) -> bool:
    """For WAV and Ogg, whose length FFmpeg takes from as much as there is."""
    if data.startswith(b"RIFF"):
        # Some writers count the header's own bytes too.
        return len(data) + 64 < int.from_bytes(data[4:8], "little") < _UNKNOWN_RIFF_SIZE
    if data.startswith(b"OggS"):
        # RFC 3533, 6: a page's 27th byte counts its segments, and their sizes follow.
        page = data[data.rfind(b"OggS\0") :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False
