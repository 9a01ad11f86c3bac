import io
import struct
import wave

import av
import numpy as np
import pytest

from media_server.audio.tempo import Tempo
from tests.support.audio import has_click, pitch, sounds, tone
from tests.support.doubles import PAUSE_SAMPLES
from tests.support.servers import tone_server
from tests.support.speech import THREE, ScriptedBackend, decode, pcm_of, samples, speak

TYPES = {
    "mp3": ("audio/mpeg", "mp3"),
    "opus": ("audio/opus", "ogg"),
    "aac": ("audio/aac", "aac"),
    "flac": ("audio/flac", "flac"),
    "wav": ("audio/wav", "wav"),
}


def edges(pcm):
    """When each sentence starts and ends, from the first sound."""
    times = np.ravel(sounds(pcm, floor=2000))
    return list(times - times[0])


async def test_three_sentences_as_wav_have_one_header_and_every_sample(http):
    pcm = await pcm_of(http, THREE)
    wav = await speak(http, input=THREE, response_format="wav")
    assert wav.count(b"RIFF") == 1
    assert wav[4:8] == wav[40:44] == b"\xff" * 4
    assert np.array_equal(samples(wav[44:]), pcm)
    assert np.array_equal(decode(wav), pcm)
    assert len(pcm) > 48000 and not has_click(pcm)


async def test_five_sentences_with_no_format_are_one_mp3_with_no_gaps(http):
    text = f"{THREE} Then a fourth. And the last."
    pcm, mp3 = await pcm_of(http, text), await speak(http, input=text)
    assert mp3[0] == 0xFF and b"ID3" not in mp3 and b"Info" not in mp3[:200]
    heard = decode(mp3)
    assert 0 <= len(heard) - len(pcm) < 2400
    assert edges(heard) == pytest.approx(edges(pcm), abs=0.005)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("format", TYPES)
async def test_each_format_is_one_file_that_keeps_its_end(http, format, stream):
    pcm = await pcm_of(http, THREE)
    fields = {"input": THREE, "response_format": format, "stream": stream}
    response = await http.post("/v1/audio/speech", json=fields)
    data = await response.read()
    with av.open(io.BytesIO(data)) as container:
        assert (response.content_type, container.format.name) == TYPES[format]
    assert response.content_length == (None if stream else len(data))
    heard = decode(data)
    assert edges(heard) == pytest.approx(edges(pcm), abs=0.005)
    assert pitch(heard) == pytest.approx(440, abs=1)
    if format in ("flac", "wav"):
        assert np.array_equal(heard, pcm)
    if not stream and format != "aac":  # ADTS has no header to hold a length
        assert abs(len(heard) - len(pcm)) <= 1
        with av.open(io.BytesIO(data)) as container:
            assert container.duration / 1e6 == pytest.approx(len(pcm) / 24000, abs=0.01)


async def test_a_whole_wav_has_true_sizes(http):
    wav = await speak(http, input=THREE, response_format="wav", stream=False)
    assert struct.unpack_from("<I", wav, 4) == (len(wav) - 8,)
    with wave.open(io.BytesIO(wav)) as file:
        assert file.getparams()[:4] == (1, 2, 24000, (len(wav) - 44) // 2)


@pytest.mark.parametrize("format", TYPES)
async def test_text_with_nothing_to_say_gives_a_silent_file(http, format):
    for stream in (True, False):
        heard = decode(await speak(http, input="...", response_format=format, stream=stream))
        assert len(heard) < 4800 and not sounds(heard)
    assert not len(await pcm_of(http, "..."))


async def test_another_rate_is_resampled_without_seams_and_the_same_each_time(http):
    made = await pcm_of(http, THREE)
    async with tone_server(ScriptedBackend(rate=22050)) as slower:
        pcm = await pcm_of(slower, THREE)
        first, second = [await speak(slower, input=THREE, response_format="opus") for _ in "12"]
    pauses = 2 * PAUSE_SAMPLES  # which last as long at any rate
    assert len(pcm) - pauses == pytest.approx((len(made) - pauses) * 24000 / 22050, abs=2)
    assert pitch(pcm) == pytest.approx(440 * 22050 / 24000, abs=1)
    assert not has_click(pcm)
    assert first == second


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
async def test_speed_changes_the_length_and_not_the_pitch(http, speed):
    text = THREE.replace(".", "")  # one sentence, and so one sound
    usual, pcm = await pcm_of(http, text), await pcm_of(http, text, speed=speed)
    assert 0 <= len(pcm) - round(len(usual) / speed) <= 480
    assert pitch(pcm) == pytest.approx(440, abs=2)
    assert len(sounds(pcm)) == 1


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.9, 1.1, 2, 3, 4])
@pytest.mark.parametrize("rate", [16000, 22050, 48000])
def test_a_change_of_tempo_keeps_the_last_sound(speed, rate):
    pcm = np.concatenate([tone(0.537, rate), tone(0.06, rate, hz=2000)])
    tempo = Tempo(speed, rate)
    chunks = [tempo.stretch(chunk) for chunk in np.split(pcm, [0, 1, 778, 5000])]
    stretched = np.concatenate([*chunks, tempo.finish()])
    assert 0 <= len(stretched) - round(len(pcm) / speed) <= 0.02 * rate
    # How long the high tone lasts, going by its energy. The filter's window blurs its edges.
    above_1_khz = np.fft.rfft(stretched / 32768)[1000 * len(stretched) // rate :]
    high_s = 2 * np.sum(np.abs(above_1_khz) ** 2) / len(stretched) / 0.125 / rate
    assert high_s > 0.6 * 0.06 / speed
