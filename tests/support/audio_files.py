"""Writes a test's audio to a file, in the format that its name gives."""

from contextlib import closing

from media_server.audio.encoding import open_encoder
from media_server.audio.files import WRITABLE


def write_audio(path, pcm, sample_rate):
    format = WRITABLE[path.suffix.lower()]
    with path.open("wb") as file, closing(open_encoder(file, format, sample_rate)) as encoder:
        encoder.write(pcm)
        encoder.finish()
