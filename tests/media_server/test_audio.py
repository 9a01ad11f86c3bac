import numpy as np
import pytest

from media_server.audio.files import WRITABLE, read_audio, write_audio
from media_server.audio.opus import OpusDecoder, OpusEncoder
from media_server.audio.vad import SileroModel, packaged_silero
from tests.support.audio import noise, pitch, strength, tone
from tts_engine.interface import ModelError


def through_opus(pcm):
    encoder, decoder = OpusEncoder(24000), OpusDecoder()
    payloads = [encoder.encode(packet) for packet in pcm.reshape(-1, 480)]
    return payloads, np.concatenate([decoder.decode(payload) for payload in payloads])


def test_opus_is_mono_and_keeps_the_level():
    payloads, audio = through_opus(tone(1))
    assert len(audio) == 16000
    assert not any(payload[0] & 0b100 for payload in payloads)  # the stereo bit, RFC 6716
    assert strength(audio[4000:], 440, 16000) == pytest.approx(0.5, abs=0.03)


def test_the_repeated_silence_packet_is_silent_and_speech_resumes_cleanly():
    payloads, audio = through_opus(
        np.concatenate([tone(0.5), np.zeros(48000, np.int16), tone(0.5)])
    )
    assert len(set(payloads[40:125])) == 1
    assert np.abs(audio[14000:40000]).max() < 10
    assert strength(audio[41000:], 440, 16000) == pytest.approx(0.5, abs=0.03)


def test_what_is_too_high_for_16_khz_does_not_fold_back():
    assert strength(through_opus(tone(1, hz=10000))[1], 6000, 16000) < 0.005


@pytest.mark.parametrize("payload", [b"", b"\xff\xff\xff"])
def test_a_bad_packet_gives_nothing_and_harms_nothing(payload):
    decoder = OpusDecoder()
    assert len(decoder.decode(payload)) == 0
    assert len(decoder.decode(OpusEncoder(24000).encode(tone(0.02)))) == 320


def test_silero_tells_speech_from_loud_noise(caller_speech):
    def share_of_speech(pcm):
        vad = SileroModel(packaged_silero())()
        return np.mean([vad.is_speech(window) for window in pcm[: 512 * 40].reshape(-1, 512)])

    assert share_of_speech(caller_speech) > 0.5  # it has a pause in it
    assert share_of_speech(noise(2, -20, 16000)) == 0


def test_silero_carries_nothing_over_from_earlier_turns(caller_speech):
    vad, states = SileroModel(packaged_silero())(), []
    turn = np.concatenate([caller_speech[: 512 * 20], np.zeros(512 * 40, np.int16)])
    for _ in range(6):
        assert sum(vad.is_speech(window) for window in turn.reshape(-1, 512)) > 10
        states.append(vad._state)
    np.testing.assert_array_equal(states[1], states[-1])


def test_a_wrong_vad_model_says_what_to_do(tmp_path):
    with pytest.raises(ModelError, match="--vad webrtc"):
        SileroModel(tmp_path / "missing.onnx")


@pytest.mark.parametrize("suffix", WRITABLE)
def test_files_keep_their_length_and_pitch(tmp_path, suffix):
    write_audio(tmp_path / f"tone{suffix}", tone(1, 22050), 22050)
    pcm = read_audio(tmp_path / f"tone{suffix}", 16000)
    padding = 400 if suffix == ".mp3" else 20  # some FFmpeg versions leave 24 ms of silence
    assert 16000 - 20 <= len(pcm) <= 16000 + padding
    assert pitch(pcm[:16000], 16000) == pytest.approx(440, abs=1)
