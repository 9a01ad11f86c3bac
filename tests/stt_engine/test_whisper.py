import shutil
from unittest.mock import DEFAULT, Mock

import ctranslate2
import numpy as np
import pytest

from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from stt_engine.interface import TranscriptionError, describes_noise
from stt_engine.windows import windows
from tests.support.audio import noise, tone, words

SAID = ["wait", "a", "moment", "i", "have", "a", "question"]


@pytest.mark.parametrize(
    ("given", "seconds", "sure", "used"),
    [("de", 1, 0.9, "de"), (None, 1, 0.9, "ko"), (None, 1, 0.2, "en"), (None, 5, 0.2, "ko")],
)
def test_a_doubtful_language_for_a_word_is_english(ear, monkeypatch, given, seconds, sure, used):
    model = Mock(is_multilingual=True)
    model.detect_language.return_value = [[("<|ko|>", sure), ("<|en|>", 0.05)]]
    model.generate.return_value = [Mock(sequences=[["ĠYeah", "."]], scores=[-0.5])]
    monkeypatch.setattr(ear, "_model", model)
    assert ear.transcribe(noise(seconds, -20, 16000), given) == "Yeah."
    assert model.generate.call_args.args[1][0][1] == f"<|{used}|>"


@pytest.mark.parametrize(("seconds", "text"), [(1, ""), (5, "Yeah.")])
def test_words_that_it_does_not_believe_of_a_short_sound_are_none(ear, monkeypatch, seconds, text):
    model = Mock()
    model.generate.return_value = [Mock(sequences=[["ĠYeah", "."]], scores=[-3.0])]
    monkeypatch.setattr(ear, "_model", model)
    assert ear.transcribe(noise(seconds, -20, 16000), "en") == text


def test_a_word_that_comes_out_twice_is_read_again_with_more_room(ear, monkeypatch):
    model = Mock()
    readings = (["Ġ9", "Ġ9"], ["Ġ9", "."])
    model.generate.side_effect = [[Mock(sequences=[each], scores=[-0.5])] for each in readings]
    monkeypatch.setattr(ear, "_model", model)
    assert ear.transcribe(noise(1, -20, 16000), "en") == "9."
    first, second = (call.args[0].shape[-1] for call in model.encode.call_args_list)
    assert first < second


@pytest.mark.parametrize(
    ("free", "prompt", "seconds", "text"),
    [
        (["Ġ[", "Music", "]"], None, 1, " [Music]"),
        (["Ġ[", "Music", "]", "ĠYeah"], None, 1, " Yeah"),
        (["Ġ(", "speaking", ")"], None, 1, " Yeah"),
        (["Ġ[", "Music", "]"], "", 1, " Yeah"),
        (["Ġ[", "Music", "]"], None, 6, " Yeah"),
    ],
)
def test_only_a_calls_short_noise_is_described(ear, monkeypatch, free, prompt, seconds, text):
    def generate(*_, suppress_tokens, **__):
        return [Mock(sequences=[["ĠYeah"] if -1 in suppress_tokens else free], scores=[-0.5])]

    monkeypatch.setattr(ear, "_model", Mock(generate=generate))
    assert ear.read(noise(seconds, -20, 16000), "en", prompt).text == text


def test_a_tune_is_described_and_not_put_into_words(ear):
    tune = np.concatenate([tone(0.25, 16000, hz=hz) for hz in (262, 330, 392, 523) * 2])
    assert describes_noise(ear.transcribe(tune, "en"))


def test_hears_a_word_or_two(ear, caller_speech):
    assert "".join(words(ear.transcribe(caller_speech[:8000], "en-GB"))) in ("alright", "allright")


def test_stops_at_the_length_that_the_audio_allows(ear, caller_speech, monkeypatch):
    monkeypatch.setattr("stt_engine.whisper._MAX_TOKENS", 5)
    assert 2 <= len(words(ear.transcribe(caller_speech, "en"))) <= 5


def test_long_audio_loses_nothing_at_a_seam(ear, caller_speech):
    """The second sentence lies across the 30 s mark."""
    gap = np.zeros(29 * 16000 - len(caller_speech), np.int16)
    heard = ear.transcribe(np.concatenate([caller_speech, gap, caller_speech]))
    assert " ".join(words(heard)).count(" ".join(SAID)) == 2


@pytest.mark.parametrize("samples", [0, 1, 16000 * 70])
def test_silence_has_no_words(ear, samples):
    assert ear.transcribe(np.zeros(samples, np.int16)) == ""


def test_an_unknown_language_is_refused_with_the_choices(ear, hum):
    with pytest.raises(TranscriptionError, match=r"no language 'english'; it has af, am, .* zh$"):
        ear.transcribe(hum, "English")
    with pytest.raises(ModelError, match="--stt-language"):
        ear.require("xx")


def test_a_gpu_that_does_not_work_leaves_it_on_the_cpu(ear, monkeypatch, caplog):
    if ctranslate2.get_cuda_device_count():
        pytest.skip("this GPU may work")
    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)
    assert type(ear)("base").device == "cpu"
    assert "the GPU failed" in caplog.text


@pytest.fixture
def gpu(ear, monkeypatch):
    """What CTranslate2 gives for a model on the GPU. It computes on the CPU."""
    real = ctranslate2.models.Whisper
    model = Mock(wraps=ear._model, n_mels=80, is_multilingual=True, compute_type="int8_float16")

    def load(folder, device, **options):
        return model if device == "cuda" else real(folder, device, **options)

    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(ctranslate2.models, "Whisper", load)
    return model


def test_it_takes_a_gpu_with_the_cublas_that_pip_installed(ear, gpu, tmp_path, monkeypatch):
    (library := tmp_path / "nvidia/cublas/lib/libcublas.so.12").parent.mkdir(parents=True)
    library.touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("ctypes.CDLL", load := Mock())
    assert type(ear)("base").setup == "the GPU in int8_float16"
    load.assert_called_once_with(str(library))


def test_a_gpu_that_fails_only_in_the_decoder_is_found_out_at_the_start(ear, gpu):
    gpu.generate.side_effect = RuntimeError("Library libcublas.so.12 is not found")
    setup = type(ear)("base").setup
    assert (
        setup.startswith("the CPU") and "not found; install Sayline with its extra [cuda]" in setup
    )


def test_a_gpu_that_crashed_the_last_worker_is_left_alone(ear, gpu, tmp_path):
    file, left_behind = tmp_path / "fallbacks", tmp_path / "after a crash"
    gpu.generate.side_effect = lambda *_, **__: shutil.copy(file, left_behind) and DEFAULT
    assert type(ear)("base", Fallbacks(file)).device == "cuda"
    assert "(it crashed the worker)" in type(ear)("base", Fallbacks(left_behind)).setup


@pytest.mark.parametrize("seconds", [30, 30.01, 59.9, 200])
def test_windows_fit_and_are_cut_in_pauses(seconds):
    pcm = noise(seconds, -20, 16000)
    for start in range(0, len(pcm), 7 * 16000):
        pcm[start : start + 4000] = 0
    parts = list(windows(pcm))
    assert np.array_equal(np.concatenate(parts), pcm)
    assert all(2 * 16000 <= len(part) <= 30 * 16000 for part in parts)
    assert not any(part[-1000:].any() for part in parts[:-1])
