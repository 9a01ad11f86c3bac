"""Reads audio files in any format that FFmpeg knows, and lists those that can be written."""

from pathlib import Path

import av
import numpy as np

from media_server.audio.encoding import Format
from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import resample_file

WRITABLE: dict[str, Format] = {
    ".wav": "wav",
    ".flac": "flac",
    ".mp3": "mp3",
    ".ogg": "opus",
    ".opus": "opus",
}


def read_audio(path: Path, sample_rate: int) -> Pcm:
    """Raises `ValueError` for a file that holds no audio."""
    try:
        with av.open(str(path)) as container:
            frames = resample_file(container.decode(audio=0), sample_rate, "s16", "mono")
            return np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.int16)
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as audio: {error}") from error
