"""Audio files, in whatever format FFmpeg knows."""

from pathlib import Path

import av
import numpy as np

from tts_engine.interface import Pcm


def read_audio(path: Path, sample_rate: int) -> Pcm:
    """Raises `ValueError` for a file that holds no audio."""
    resampler = av.AudioResampler("s16", "mono", sample_rate)
    try:
        with av.open(str(path)) as container:
            frames = [
                out for frame in container.decode(audio=0) for out in resampler.resample(frame)
            ]
        frames += resampler.resample(None)
        return np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.int16)
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as audio: {error}") from error


# The codec for each kind of file that can be written, and the rate if it has no choice.
WRITABLE: dict[str, tuple[str, int | None]] = {
    ".wav": ("pcm_s16le", None),
    ".flac": ("flac", None),
    ".mp3": ("libmp3lame", None),
    ".ogg": ("libopus", 48000),
    ".opus": ("libopus", 48000),
}


def write_audio(path: Path, pcm: Pcm, sample_rate: int) -> None:
    codec, rate = WRITABLE[path.suffix.lower()]
    frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
    frame.sample_rate = sample_rate
    with path.open("wb") as file, av.open(file, "w") as container:
        stream = container.add_stream(codec, rate or sample_rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        container.mux(stream.encode(frame) + stream.encode(None))
