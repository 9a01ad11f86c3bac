"""Reads audio files, and lists the formats that can be written."""

from pathlib import Path

from media_server.audio.encoding import Format
from sayline_core.audio.decoding import BadAudio, decode_upload
from sayline_core.audio.pcm import Pcm, to_pcm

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
        return to_pcm(decode_upload(path.read_bytes(), sample_rate, longest_s=24 * 3600))
    except (BadAudio, OSError) as error:
        raise ValueError(f"{path} cannot be read as audio: {error}") from error
