"""Writes audio that comes in chunks as one continuous file."""

import io
import struct
from contextlib import suppress
from typing import IO, Literal, NamedTuple

import av
import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import to_frame

Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]

# What a WAV header gives for a length that is not known, or does not fit.
_UNKNOWN_BYTES = 0xFFFFFFFF
# Players refuse a compressed file with no audio in it, so it gets this much silence.
_MIN_S = 0.1


class _Recipe(NamedTuple):
    container: str
    codec: str
    bit_rate: int
    options: dict[str, str]


_RECIPES = {
    # At a constant rate, from which a player can work out the length of a stream.
    "mp3": _Recipe("mp3", "libmp3lame", 64_000, {"id3v2_version": "0"}),
    # A page is sent only once it is full, and by default that takes a second.
    "opus": _Recipe("ogg", "libopus", 48_000, {"page_duration": "40000"}),
    "aac": _Recipe("adts", "aac", 64_000, {}),
    "flac": _Recipe("flac", "flac", 0, {"metadata_header_padding": "0"}),
}
COMPRESSED = frozenset(_RECIPES)


class Pipe(io.BytesIO):
    """A file that is handed on as it is written, so an encoder cannot go back to its header."""

    def seekable(self) -> bool:
        return False

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class Encoder:
    """Writes bare samples. Its subclasses write the other formats."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, pcm: Pcm) -> None:
        self._file.write(pcm.astype("<i2", copy=False).tobytes())

    def finish(self) -> None:
        """Write the last samples and, if the file can seek, put its length in its header."""
        self._file.flush()

    def close(self) -> None:
        """Let go of the file, finished or not. The file itself stays open."""


def open_encoder(file: IO[bytes], format: Format, sample_rate: int) -> Encoder:
    if format in COMPRESSED:
        return _Compressed(file, _RECIPES[format], sample_rate)
    return _Wav(file, sample_rate) if format == "wav" else Encoder(file)


class _Wav(Encoder):
    """With a header of exactly 44 bytes, which many clients skip without reading."""

    def __init__(self, file: IO[bytes], sample_rate: int) -> None:
        super().__init__(file)
        self._format = struct.pack("<IHHIIHH", 16, 1, 1, sample_rate, sample_rate * 2, 2, 16)
        self._write_header(_UNKNOWN_BYTES)

    def finish(self) -> None:
        if self._file.seekable():
            data_bytes = self._file.tell() - 44
            self._file.seek(0)
            self._write_header(data_bytes)
        super().finish()

    def _write_header(self, data_bytes: int) -> None:
        riff, data = (
            struct.pack("<I", min(size, _UNKNOWN_BYTES)) for size in (data_bytes + 36, data_bytes)
        )
        self._file.write(b"RIFF" + riff + b"WAVEfmt " + self._format + b"data" + data)


class _Compressed(Encoder):
    def __init__(self, file: IO[bytes], recipe: _Recipe, sample_rate: int) -> None:
        super().__init__(file)
        self._rate = sample_rate
        self._samples = 0
        # Without `bitexact`, an Ogg stream has a random number in it, and a seed would not repeat.
        options = recipe.options | {"fflags": "+bitexact", "flush_packets": "1"}
        self._container = av.open(file, "w", recipe.container, container_options=options)
        rates = av.Codec(recipe.codec, "w").audio_rates or [sample_rate]
        rate = sample_rate if sample_rate in rates else 48_000
        stream = self._container.add_stream(recipe.codec, rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = recipe.bit_rate
        self._stream = stream

    def write(self, pcm: Pcm) -> None:
        if len(pcm):
            frame = to_frame(pcm, self._rate, self._samples)
            self._samples += len(pcm)
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        if not self._samples:
            self.write(np.zeros(round(_MIN_S * self._rate), np.int16))
        self._container.mux(self._stream.encode(None))
        self._container.close()
        super().finish()

    def close(self) -> None:
        with suppress(OSError, av.FFmpegError):  # whatever stopped the writing has been raised
            self._container.close()
