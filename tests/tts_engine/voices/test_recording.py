import socket
import struct
import wave
from io import BytesIO

import numpy as np
import pytest

from sayline_core.errors import ApiError
from tests.support.audio import noise, pitch, strength, tone
from tests.support.voices import audio_file
from tts_engine.voices.recording import MAX_FILE_BYTES, read_recording

FORMS = [
    ("wav", "pcm_s16le", 44100),
    ("wav", "pcm_u8", 11025),
    ("wav", "pcm_s24le", 96000),
    ("wav", "pcm_f32le", 48000),
    ("wav", "pcm_mulaw", 8000),
    ("flac", "flac", 22050),
    ("mp3", "libmp3lame", 44100),
    ("ogg", "libopus", 48000),
    ("webm", "libopus", 48000),
    ("mp4", "aac", 44100),
    ("aiff", "pcm_s16be", 32000),
    ("au", "pcm_s16be", 16000),
]


def is_the_tone(pcm, seconds=2):
    assert len(pcm) / 24000 == pytest.approx(seconds, abs=0.1)
    assert pitch(pcm) == pytest.approx(440, abs=2)
    assert strength(pcm, 440) == pytest.approx(0.5, abs=0.05)


def refused(data, problem):
    with pytest.raises(ApiError, match=problem) as caught:
        read_recording(data)
    assert (caught.value.code, caught.value.param) == ("invalid_request", "ref_audio")


def plain_wav(pcm, rate=24000):
    with wave.open(file := BytesIO(), "wb") as writer:
        writer.setparams((pcm.size // len(pcm), 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm.tobytes())
    return file.getvalue()


@pytest.mark.parametrize(
    "container, codec, rate", [*FORMS, ("adts", "aac", 48000), ("caf", "alac", 44100)]
)
def test_reads_any_common_form(container, codec, rate):
    stereo = np.stack([tone(2, rate)] * 2, axis=1)
    is_the_tone(read_recording(audio_file(stereo, rate, container, codec, "stereo")))


def test_keeps_the_samples_of_a_file_in_its_own_form():
    assert np.abs(read_recording(plain_wav(tone(1))) - tone(1)).max() <= 1


@pytest.mark.parametrize("gains", [(1, -1), (0, 1), (1, 1, 1), (0, 0, 1, 0, 0, 0), (1,) * 10])
def test_no_mix_of_channels_loses_the_voice(gains):
    is_the_tone(read_recording(plain_wav(tone(2)[:, None] * np.array(gains, np.int16))))


def test_floats_past_full_scale_are_not_clipped():
    pcm = read_recording(audio_file(tone(1).astype(np.float32), codec="pcm_f32le"))
    assert strength(pcm, 440) > 0.99 and strength(pcm, 3 * 440) < 0.001


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 0])
def test_a_wav_that_was_written_as_a_stream_is_not_cut_short(size):
    data, stated = plain_wav(tone(2)), struct.pack("<I", size)
    is_the_tone(read_recording(data[:4] + stated + data[8:40] + stated + data[44:]))


def test_reads_mp3s_that_are_tagged_joined_or_without_a_frame_count():
    def mp3(rate, **options):
        return audio_file(tone(2, rate), rate, "mp3", "libmp3lame", id3v2_version="0", **options)

    is_the_tone(read_recording(mp3(44100) + b"TAG" + "Café".encode("cp1252").ljust(125)))
    joined = read_recording(mp3(44100, write_xing="0") + mp3(32000, write_xing="0"))
    assert (len(joined) / 24000, pitch(joined)) == pytest.approx((4, 440), rel=0.05)


@pytest.mark.parametrize("container, codec, rate", FORMS)
def test_names_a_file_that_is_cut_short(container, codec, rate):
    data = audio_file(noise(3, -20, rate), rate, container, codec)
    refused(data[: len(data) * 6 // 10], "cut short")


def test_names_what_else_is_wrong():
    refused(b"", "is empty")
    refused(b"<html>Not found</html>" * 50, "is not audio")
    refused(tone(1).tobytes(), "is not audio")
    refused(bytes(MAX_FILE_BYTES + 1), "over 12 MiB")
    refused(plain_wav(tone(0.2)), r"lasts 0\.20 s")
    refused(plain_wav(tone(1))[:44], "cut short")
    refused(plain_wav(np.zeros(24000, np.int16)), "is silent")
    refused(plain_wav(noise(1, -75) + 3000), "is silent")
    refused(audio_file(np.full(24000, np.nan, np.float32), codec="pcm_f32le"), "not numbers")


def test_takes_thirty_seconds_and_decodes_no_more():
    assert len(read_recording(plain_wav(tone(30, 8000), 8000))) == 30 * 24000
    refused(plain_wav(tone(31, 8000), 8000), "over 30 s")
    for rate in (1, 2**30 + 1):
        refused(plain_wav(tone(1), rate), f"rate of {rate} Hz")


def test_follows_no_playlist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(plain_wav(tone(2)))
    refused(b"ffconcat version 1.0\nfile private.wav\n", "is not audio")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp3"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n"
        refused(playlist.encode(), "is not audio")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
