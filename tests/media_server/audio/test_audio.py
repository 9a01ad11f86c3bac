from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest

from media_server.audio import libopus
from media_server.audio.files import WRITABLE, read_audio
from media_server.audio.opus import OpusDecoder, OpusEncoder
from media_server.audio.vad import SileroModel, packaged_silero
from sayline_core.errors import ModelError
from tests.support.audio import noise, pitch, strength, tone
from tests.support.audio_files import write_audio
from tests.support.rtp import is_celt


def through_opus(pcm, losses=()):
    """`losses` gives, by packet, the loss that the encoder is told to expect from there on."""
    encoder, decoder, payloads = OpusEncoder(24000), OpusDecoder(), []
    for index, packet in enumerate(pcm.reshape(-1, 480)):
        if index in losses:
            encoder.expect_loss(losses[index])
        payloads.append(encoder.encode(packet))
    return payloads, np.concatenate([decoder.decode(payload) for payload in payloads])


def test_opus_is_mono_and_keeps_the_level():
    payloads, audio = through_opus(tone(1))
    assert len(audio) == 16000
    assert not any(payload[0] & 0b100 for payload in payloads)  # the stereo bit, RFC 6716
    assert strength(audio[4000:], 440, 16000) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("losses", [{}, {0: 10}, {45: 10}, {0: 10, 45: 0}])
def test_the_repeated_silence_packet_is_silent_and_speech_resumes_cleanly(losses):
    pcm = np.concatenate([tone(0.5), np.zeros(48000, np.int16), tone(0.5)])
    payloads, audio = through_opus(pcm, losses)
    assert all(payload is payloads[60] for payload in payloads[60:125])
    assert len(payloads[60]) < 20
    assert is_celt(payloads[60]) == is_celt(payloads[125]) == (losses in ({}, {0: 10, 45: 0}))
    assert np.abs(audio[14000:40000]).max() < 10
    assert strength(audio[41000:], 440, 16000) == pytest.approx(0.5, abs=0.03)


def test_fec_comes_and_goes_without_a_click_or_a_dip():
    payloads, audio = through_opus(tone(2), {30: 10, 60: 0})
    assert [is_celt(payloads[index]) for index in (29, 31, 59, 62)] == [True, False, False, True]
    steady = audio[4000:].astype(int)
    assert np.abs(np.diff(steady)).max() < 1.4 * np.abs(np.diff(tone(1, 16000))).max()
    assert np.abs(steady).reshape(-1, 40).max(axis=1).min() > 0.8 * 16384


def test_a_packet_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="480 samples"):
        OpusEncoder(24000).encode(tone(0.01))


def test_a_missing_libopus_says_what_to_do(monkeypatch):
    monkeypatch.setattr("av._core.__file__", "libc.so.6")
    with pytest.raises(ModelError, match="Install PyAV from a wheel"):
        libopus.load.__wrapped__()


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
        return np.mean([vad.score(window) >= 0.5 for window in pcm[: 512 * 40].reshape(-1, 512)])

    assert share_of_speech(caller_speech) > 0.5  # it has a pause in it
    assert share_of_speech(noise(2, -20, 16000)) == 0


def test_silero_carries_nothing_over_from_earlier_turns(caller_speech):
    vad, states = SileroModel(packaged_silero())(), []
    turn = np.concatenate([caller_speech[: 512 * 20], np.zeros(512 * 40, np.int16)])
    for _ in range(6):
        assert sum(vad.score(window) >= 0.5 for window in turn.reshape(-1, 512)) > 10
        states.append(vad.state)
    np.testing.assert_array_equal(states[1], states[-1])


def test_calls_that_share_silero_do_not_hear_each_other(caller_speech):
    model, windows = SileroModel(packaged_silero()), caller_speech[: 512 * 20].reshape(-1, 512)
    alone, beside, other = model(), model(), model()
    expected = [alone.score(window) for window in windows]
    for window, score in zip(windows, expected, strict=True):
        other.score(noise(0.032, -20, 16000))
        assert beside.score(window) == score


def test_the_rebuilt_graph_scores_as_the_export_does(caller_speech):
    pcm, vad = caller_speech[: 512 * 30], SileroModel(packaged_silero())()
    rows = np.lib.stride_tricks.sliding_window_view(np.pad(pcm, (64, 0)), 576)[::512]
    state = np.zeros((1, 1, 128), np.float32)
    inputs = {"input": rows / np.float32(32768), "h": state, "c": state}
    expected, *_ = onnxruntime.InferenceSession(packaged_silero()).run(None, inputs)
    assert np.ptp(expected) > 0.3
    assert [vad.score(w) for w in pcm.reshape(-1, 512)] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("calls", "runs"), [(3, [3]), (40, [32, 8])])
def test_expected_windows_are_scored_together_and_as_if_alone(caller_speech, calls, runs):
    model = SileroModel(packaged_silero())
    streams = np.array([np.roll(caller_speech, 999 * n)[: 512 * 10] for n in range(calls)])
    streams = streams.reshape(calls, 10, 512)
    alone = [list(map(model().score, stream)) for stream in streams]
    vads, model.run = [model() for _ in streams], Mock(wraps=model.run)
    for step in range(10):
        for vad, stream in zip(vads, streams, strict=True):
            vad.expect(stream[step])
        for vad, stream, scores in zip(vads, streams, alone, strict=True):
            assert vad.score(stream[step]) == pytest.approx(scores[step], abs=1e-5)
    assert [len(call.args[0]) for call in model.run.call_args_list] == runs * 10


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
