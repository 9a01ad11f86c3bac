import numpy as np
import pytest

from stt_engine.silence import is_silent
from tests.support.audio import noise, tone, words


def buzz(hz):
    return sum(tone(2, 16000, hz * n, 0.005 / n) for n in range(1, 12)).astype(np.int16)


MUTED = {
    "dither": np.random.default_rng(0).integers(-3, 4, 32000).astype(np.int16),
    "offset": np.full(32000, -900, np.int16),
    "hum": tone(2, 16000, 50, 0.01),
    "buzz": buzz(60) + noise(2, -65, 16000),
    "hiss": noise(2, -50, 16000),
    "a moment of hiss": noise(0.05, -50, 16000),
    "hiss that starts late": np.pad(noise(1, -55, 16000), (24000, 0)),
    "an offset that starts late": np.pad(np.full(9000, 300, np.int16), (9000, 0)),
}


def at_level(pcm, dbfs):
    return np.rint(pcm * (32768 * 10 ** (dbfs / 20) / pcm.std())).astype(np.int16)


@pytest.mark.parametrize("kind", MUTED)
def test_a_muted_microphone_has_no_words(ear, kind):
    assert is_silent(MUTED[kind])
    assert ear.transcribe(MUTED[kind], "en") == ""


@pytest.mark.parametrize("kind", ["dither", "offset", "hum", "buzz", "hiss"])
def test_a_quiet_word_is_not_silence_however_much_noise_surrounds_it(caller_speech, kind):
    pcm = np.tile(MUTED[kind], 10)
    pcm[50000:56000] += at_level(caller_speech[:6000], -50)
    assert not is_silent(pcm)


def test_a_brief_and_level_sound_is_not_silence():
    assert not is_silent(np.pad(at_level(tone(0.15, 16000), -50), 8000))


def test_a_quiet_caller_is_transcribed(ear, caller_speech):
    assert "i have a question" in " ".join(words(ear.transcribe(at_level(caller_speech, -50))))
