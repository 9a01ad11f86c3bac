"""Audio files, in whatever format FFmpeg knows."""

from contextlib import closing
from pathlib import Path

import av
import numpy as np

from media_server.audio.encoding import Format, open_encoder
from sayline_core.audio.pcm import Pcm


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


WRITABLE: dict[str, Format] = {
    ".wav": "wav",
    ".flac": "flac",
    ".mp3": "mp3",
    ".ogg": "opus",
    ".opus": "opus",
}


def write_audio(path: Path, pcm: Pcm, sample_rate: int) -> None:
    format = WRITABLE[path.suffix.lower()]
    with path.open("wb") as file, closing(open_encoder(file, format, sample_rate)) as encoder:
        encoder.write(pcm)
        encoder.finish()
