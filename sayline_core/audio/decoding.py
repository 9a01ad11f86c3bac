"""Decodes an audio file that cannot be trusted. Every function here blocks."""

import io
import mmap
import os
import re
import time
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from sayline_core.audio.pcm import Samples

# Codecs pad their ends, and a container's idea of the length is only so exact.
_SLACK_S = 0.25
# A tag at the end of an MP3 file reads as a bad packet or two.
_MAX_BAD_PACKETS = 2
# A damaged header may give a rate for which the resampler's filter alone takes many seconds.
_RATES = range(4000, 384_001)
# Many times what any real file takes, whatever else the machine is doing.
_MAX_CPU_S = 5.0
_MAX_CPU_PER_S = 0.02
# Channels are mixed this much at a time, so that a long file's are never all in memory.
_MIXED_S = 40
# A file with many channels reaches this many values, over all of them, sooner.
_MIXED_VALUES = 2**21

# FFmpeg also reads playlists and scripts, which would have it open the files and URLs they name.
_SELF_CONTAINED = {
    "format_whitelist": "wav,w64,flac,mp3,mpeg,ogg,mov,matroska,aac,aiff,caf,au,amr,asf,wv",
    "protocol_whitelist": "none",
}
# A WAV file that was written as a stream gives a size at least this great, or none.
_UNKNOWN_RIFF_SIZE = 0x7FFF0000
_MP3_FRAME_COUNT = re.compile(rb"\0{8}(?:Xing|Info)\0\0\0")


class BadAudio(Exception):
    """The message says what is wrong with the file, and is to follow its name."""


class TooLong(BadAudio):
    pass


def decode_upload(data: bytes, sample_rate: int, longest_s: int) -> Samples:
    """Mono, and as loud as it was stored, which for floats may be past full scale."""
    blocks = _decode(io.BytesIO(data), data, sample_rate, longest_s)
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def decode_file(file: BinaryIO, sample_rate: int, longest_s: int) -> Iterator[Samples]:
    """The same a block at a time, for a file on disk. `BadAudio` may follow any block."""
    is_empty = not os.fstat(file.fileno()).st_size
    data = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _decode(file, data, sample_rate, longest_s)


def _decode(
    file: BinaryIO, data: bytes | mmap.mmap, sample_rate: int, longest_s: int
) -> Iterator[Samples]:
    """FFmpeg reads `file`. `data` has the same bytes, for the checks that FFmpeg does not make."""
    if not len(data):
        raise BadAudio("is empty")
    try:
        with av.open(
            file, "r", container_options=_SELF_CONTAINED, metadata_errors="ignore"
        ) as container:
            if not container.streams.audio:
                raise BadAudio("has no audio track")
            seconds = 0.0
            for block in _mono(_frames(container, longest_s), sample_rate):
                seconds += len(block) / sample_rate
                yield block
            if _ends_early(data) or seconds < _stated_seconds(container, data) - _SLACK_S:
                raise BadAudio(f"is cut short: the file ends after {seconds:.1f} s of audio")
    except (av.FFmpegError, ValueError, OSError):  # a damaged offset makes a seek fail
        raise BadAudio(
            "is not audio, or is damaged or cut short; "
            "give a WAV, FLAC, MP3, Ogg, M4A, WebM or AIFF file"
        ) from None


def _frames(container: InputContainer, longest_s: int) -> Iterator[av.AudioFrame]:
    """Stops at the limit, since a small file can hold hours."""
    seconds, bad_packets, began = 0.0, 0, time.thread_time()
    for packet in container.demux(container.streams.audio[0]):
        if time.thread_time() - began > _MAX_CPU_S + _MAX_CPU_PER_S * seconds:
            raise BadAudio("takes too long to decode; save it as WAV or FLAC")
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            bad_packets += 1
            if bad_packets > _MAX_BAD_PACKETS:
                raise
            continue
        for frame in frames:
            if frame.sample_rate not in _RATES:
                raise BadAudio(f"has a sample rate of {frame.sample_rate} Hz; give 4 to 384 kHz")
            seconds += frame.samples / frame.sample_rate
            if seconds > longest_s + _SLACK_S:
                raise TooLong(f"lasts over {longest_s} s")
            yield frame


def _mono(frames: Iterable[av.AudioFrame], sample_rate: int) -> Iterator[Samples]:
    # Files that were joined may change their format on the way, which one resampler cannot follow.
    for _, run in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        resampler = av.AudioResampler("flt", None, sample_rate, threads=1)
        blocks, held = [], 0
        for frame in chain.from_iterable(map(resampler.resample, chain(run, [None]))):
            blocks.append(frame.to_ndarray().reshape(frame.samples, -1))
            held += frame.samples
            if held > min(_MIXED_S * sample_rate, _MIXED_VALUES // blocks[-1].shape[1]):
                yield _mix(np.concatenate(blocks))
                blocks, held = [], 0
        if blocks:
            yield _mix(np.concatenate(blocks))


def _mix(channels: Samples) -> Samples:
    """[samples, channels] to their mean; or to the loudest, if the rest are dead or cancel it."""
    if not (np.abs(channels) < 2**32).all():
        raise BadAudio("is damaged: some of its samples are not numbers")
    levels = channels.std(axis=0)
    mean: Samples = channels.mean(axis=1)
    return mean if mean.std() > 0.6 * levels.max() else channels[:, levels.argmax()]


def _stated_seconds(container: InputContainer, data: bytes | mmap.mmap) -> float:
    """How long the file says it is, or 0. Where it does not say, FFmpeg guesses from its size."""
    kind = container.format.name
    if kind in ("aac", "amr", "mpeg") or (kind == "mp3" and not _MP3_FRAME_COUNT.search(data)):
        return 0
    stream = container.streams.audio[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _ends_early(data: bytes | mmap.mmap) -> bool:
    """For WAV and Ogg, whose length FFmpeg takes from as much as there is."""
    if data[:4] == b"RIFF":
        # Some writers count the header's own bytes too.
        return len(data) + 64 < int.from_bytes(data[4:8], "little") < _UNKNOWN_RIFF_SIZE
    if data[:4] == b"OggS":
        # RFC 3533, 6: a page's 27th byte counts its segments, and their sizes follow.
        page = data[data.rfind(b"OggS\0", 0) :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False
