"""Turns a reply's bytes into mono PCM, however they are split. No I/O.

The standard library reads only a WAV file that has all arrived, and believes its lengths.
"""

import math
import struct
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from sayline_core.audio.pcm import Pcm, to_pcm
from sayline_core.errors import EngineError, Unavailable
from tts_engine.engine.lead_in import NO_AUDIO

_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_ENCODINGS = {(_INTEGER, 16), (_INTEGER, 24), (_INTEGER, 32), (_FLOAT, 32)}
_MAX_FORMAT = 64
# A stream's header gives its length as 0, or as nearly 2 or 4 GiB.
_ENDLESS_BYTES = 2**30
# How MP3, Ogg, FLAC and a JSON error begin, which would be loud noise if taken for samples.
_NOT_SAMPLES = (b"ID3", b"OggS", b"fLaC", b'{"er', b'{"de', b'{"me')

# It yields when it needs more bytes.
_Parsing = Generator[None, None, None]


class Format(NamedTuple):
    rate: int
    channels: int = 1
    bits: int = 16
    encoding: int = _INTEGER

    @property
    def frame_bytes(self) -> int:
        return self.channels * self.bits // 8

    def check(self) -> None:
        usual = 8000 <= self.rate <= 192_000 and 1 <= self.channels <= 8
        if not usual or (self.encoding, self.bits) not in _ENCODINGS:
            raise EngineError(f"the speech server sent audio that cannot be read: {self}")

    def decode(self, data: bytes | bytearray) -> Pcm:
        if self.encoding == _FLOAT:
            pcm = to_pcm(np.nan_to_num(np.frombuffer(data, "<f4")))
        else:
            top_bytes = np.frombuffer(data, np.uint8).reshape(-1, self.bits // 8)[:, -2:]
            pcm = np.ascontiguousarray(top_bytes).view("<i2").ravel()
        if self.channels > 1:
            pcm = pcm.reshape(-1, self.channels).mean(axis=1).round().astype(np.int16)
        return pcm


class AudioReader:
    """Reads WAV, whatever the reply is labelled as, and bare samples if their format is given."""

    def __init__(self, label: str, bare: Format | None) -> None:
        # Known once there has been audio.
        self.rate = 0
        # Whether the header gave a true length, which shows that the audio was made before it.
        self.sized = False
        self._label = label
        self._unread = bytearray()
        self._read: list[Pcm] = []
        self._may_end = True
        self._parsing = self._parse(bare)

    def feed(self, data: bytes) -> Pcm:
        self._unread += data
        next(self._parsing)
        read, self._read = self._read, []
        return np.concatenate([NO_AUDIO, *read])

    def finish(self) -> None:
        if self._unread or not self._may_end:
            raise Unavailable("the speech server's audio broke off")

    def _parse(self, bare: Format | None) -> _Parsing:
        yield from self._await(4)
        if self._unread.startswith(b"RIFF"):
            yield from self._chunks()
        elif bare and not self._unread.startswith(_NOT_SAMPLES):
            yield from self._samples(bare, math.inf)
        else:
            raise EngineError(f"the speech server's reply ({self._label:.60}) is not WAV or PCM")

    def _chunks(self) -> _Parsing:
        """A second RIFF header is followed too: some servers send a file for each sentence."""
        form = None
        while True:
            yield from self._await(8)
            name, size = struct.unpack("<4sI", self._take(8))
            self._may_end = False
            if name == b"RIFF":
                yield from self._skip(4)
            elif name == b"fmt " and 16 <= size <= _MAX_FORMAT:
                yield from self._await(size)
                form = _format(self._take(size))
            elif name == b"data" and form:
                self.sized = 0 < size < _ENDLESS_BYTES
                yield from self._samples(form, size if self.sized else math.inf)
            elif name != b"data" and name.replace(b" ", b"").isalnum():
                yield from self._skip(size)
            else:
                raise EngineError("the speech server sent a malformed WAV file")
            self._may_end = bool(self.rate) and name not in (b"RIFF", b"fmt ")
            yield from self._await(1)
            if size % 2 and self._unread[0] == 0:  # padding, which not every writer adds
                self._take(1)

    def _samples(self, form: Format, size: float) -> _Parsing:
        form.check()
        if self.rate not in (0, form.rate):
            raise EngineError("the speech server changed its sample rate in mid-reply")
        self.rate, self._may_end = form.rate, size == math.inf
        while size >= form.frame_bytes:
            yield from self._await(form.frame_bytes)
            count = int(min(size, len(self._unread))) // form.frame_bytes * form.frame_bytes
            self._read.append(form.decode(self._take(count)))
            size -= count
        yield from self._skip(int(size))

    def _await(self, count: int) -> _Parsing:
        while len(self._unread) < count:
            yield

    def _skip(self, count: int) -> _Parsing:
        while count := count - len(self._take(count)):
            yield

    def _take(self, count: int) -> bytearray:
        taken = self._unread[:count]
        del self._unread[:count]
        return taken


def _format(chunk: bytearray) -> Format:
    encoding, channels, rate, bits = struct.unpack_from("<HHI6xH", chunk)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(chunk[24:26], "little")
    return Format(rate, channels, bits, encoding)
