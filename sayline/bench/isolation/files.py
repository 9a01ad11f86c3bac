"""Audio files that are small to send, and costly to decode."""

import io
from collections.abc import Iterable

import av
import numpy as np

from media_server.audio.opus import OPUS_RATE
from sayline_core.audio.pcm import Pcm


def encode(
    blocks: Iterable[Pcm],
    rate: int,
    container: str,
    codec: str,
    layout: str = "mono",
    **options: str,
) -> bytes:
    """Each block is [samples] or [samples, channels]."""
    with av.open(file := io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, rate, options, layout=layout)
        assert isinstance(stream, av.AudioStream)
        position = 0
        for block in blocks:
            frame = av.AudioFrame(format="s16", layout=layout, samples=len(block))
            frame.planes[0].update(block.tobytes())
            frame.sample_rate, frame.pts = rate, position
            position += len(block)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def many_channels(seconds: int) -> bytes:
    """Opus with 64 channels, of which the first has a tone."""
    second = np.zeros((OPUS_RATE, 64), np.int16)
    second[:, 0] = 8000 * np.sin(2 * np.pi * 440 * np.arange(OPUS_RATE) / OPUS_RATE)
    options = {"mapping_family": "255", "compression_level": "0", "application": "lowdelay"}
    return encode([second] * seconds, OPUS_RATE, "ogg", "libopus", "64 channels", **options)


def sparse_speech(speech: Pcm, rate: int, minutes: int) -> bytes:
    """FLAC with `speech` once in every three minutes, so that there is little to transcribe."""
    quiet = np.zeros(60 * rate, np.int16)
    spoken = np.concatenate([speech, quiet[len(speech) :]])
    return encode((quiet if n % 3 else spoken for n in range(minutes)), rate, "flac", "flac")
