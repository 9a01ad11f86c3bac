import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayline_core.errors import EngineError, Unavailable
from tests.support.audio import tone
from tests.support.speech_servers import ENDLESS, wav_header
from tts_engine.models.upstream.audio import AudioReader, Format

PCM = tone(0.01)
DATA = PCM.tobytes()
WHOLE = wav_header(24000, len(DATA)) + DATA
ODD_CHUNK = b"LIST" + struct.pack("<I", 3) + b"abc"
WIDE = PCM.astype("<i4") << 16


def read(data, bare=None, step=None):
    reader, step = AudioReader("audio/x", bare), step or len(data)
    parts = [reader.feed(data[at : at + step]) for at in range(0, len(data), step)]
    reader.finish()
    return reader.rate, np.concatenate(parts).tolist()


def extensible():
    form = struct.pack("<IHHIIHH8xH14x", 40, 0xFFFE, 1, 24000, 48000, 2, 16, 1)
    return WHOLE[:16] + form + WHOLE[36:]


FILES = {
    "true length": WHOLE,
    "length 0": wav_header(24000, 0) + DATA,
    "length 4 GiB": wav_header(24000, ENDLESS) + DATA,
    "length 2 GiB": wav_header(24000, 0x7FFFFFDB) + DATA,
    "padded chunk before": WHOLE[:36] + ODD_CHUNK + b"\0" + WHOLE[36:],
    "unpadded chunk after": WHOLE + ODD_CHUNK,
    "two files": wav_header(24000, 100) + DATA[:100] + wav_header(24000, 380) + DATA[100:],
    "extensible": extensible(),
    "stereo": wav_header(24000, channels=2) + np.stack([PCM + 9, PCM - 9], 1).tobytes(),
    "24 bits": wav_header(24000, bits=24) + WIDE.view(np.uint8).reshape(-1, 4)[:, 1:].tobytes(),
    "32 bits": wav_header(24000, bits=32) + WIDE.tobytes(),
    "float": wav_header(24000, bits=32, encoding=3) + (PCM / 32767).astype("<f4").tobytes(),
}


@pytest.mark.parametrize("step", [1, 7, None])
@pytest.mark.parametrize("name", FILES)
def test_a_wav_file_gives_its_samples_however_it_is_split(name, step):
    assert read(FILES[name], step=step) == (24000, PCM.tolist())


def test_bare_samples_have_the_format_given_unless_they_turn_out_to_be_wav():
    assert read(DATA, Format(8000), step=3) == (8000, PCM.tolist())
    assert read(WHOLE, Format(8000), step=3) == (24000, PCM.tolist())


def test_a_file_that_stops_anywhere_before_its_length_has_broken_off():
    for length in range(1, len(WHOLE)):
        with pytest.raises(Unavailable, match="broke off"):
            read(WHOLE[:length])


@pytest.mark.parametrize(
    ("data", "bare", "words"),
    [
        (DATA + b"\1", Format(24000), "broke off"),
        (WHOLE + WHOLE[:36], None, "broke off"),
        (DATA, None, r"\(audio/x\) is not WAV or PCM"),
        (b"ID3\4" + DATA, Format(24000), "not WAV or PCM"),
        (b'{"error": "no"}', Format(24000), "not WAV or PCM"),
        (wav_header(24000, 100) + DATA, None, "malformed"),
        (WHOLE[:12] + WHOLE[36:], None, "malformed"),
        (WHOLE + wav_header(16000) + DATA, None, "changed its sample rate"),
        (wav_header(0) + DATA, None, "cannot be read"),
        (wav_header(24000, channels=0) + DATA, None, "cannot be read"),
        (wav_header(8000, bits=8, encoding=7) + DATA, None, "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_sound_audio_is_an_error(data, bare, words):
    with pytest.raises(EngineError, match=words):
        read(data, bare)


@settings(max_examples=200, deadline=None)
@given(st.dictionaries(st.integers(0, 47), st.integers(0, 255), max_size=4))
def test_a_damaged_header_gives_audio_or_a_speech_error(damage):
    data = bytes(damage.get(at, byte) for at, byte in enumerate(WHOLE))
    try:
        rate, samples = read(data, step=50)
    except EngineError:
        return
    assert 8000 <= rate <= 192_000 and len(samples) <= len(PCM)
