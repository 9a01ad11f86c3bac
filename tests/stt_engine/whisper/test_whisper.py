import gc
import shutil
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import DEFAULT, Mock

import ctranslate2
import numpy as np
import pytest

from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from stt_engine.clips import ClipOptions
from stt_engine.interface import Hints, TranscriptionError, describes_noise
from stt_engine.nn.checkpoint import find_model
from stt_engine.nn.greedy import greedy
from stt_engine.nn.interface import Cancellation, Cancelled
from stt_engine.windows import windows
from tests.support.audio import noise, tone, words
from tests.support.speaking import say

SAID = ["wait", "a", "moment", "i", "have", "a", "question"]


def read(ear, pcm, hints, kind="turn", draft=(), cancellation=None):
    return ear.read(pcm, ClipOptions(hints, kind, draft), cancellation or Cancellation())


@pytest.mark.parametrize(
    ("hints", "used"), [(Hints("de"), "de"), (Hints(), "ko"), (Hints(usual_language="en"), "en")]
)
def test_the_language_is_the_given_one_or_the_usual_one_or_detected(ear, scripted, hints, used):
    encoding = scripted(lambda **_: ["ĠYeah", "."])
    encoding.languages.return_value = {"ko": 0.8, "en": 0.2}
    assert read(ear, noise(2, -20, 16000), hints).language == used
    assert ear._vocabulary.languages[used] in encoding.generate.call_args.args[0]


@pytest.mark.parametrize(("seconds", "text"), [(1, ""), (5, "Yeah.")])
def test_words_that_it_does_not_believe_of_a_short_sound_are_none(ear, scripted, seconds, text):
    scripted(lambda **_: ["ĠYeah", "."], score=-3)
    assert ear.transcribe(noise(seconds, -20, 16000), "en") == text


@pytest.mark.parametrize(
    ("free", "kind", "seconds", "text"),
    [
        (["Ġ[", "Music", "]"], "turn", 1, " [Music]"),
        (["Ġ[", "Music", "]", "ĠYeah"], "turn", 1, " Yeah"),
        (["Ġ(", "speaking", ")"], "turn", 1, " Yeah"),
        (["Ġ[", "Music", "]"], "file", 1, " Yeah"),
        (["Ġ[", "Music", "]"], "turn", 6, " Yeah"),
    ],
)
def test_only_a_calls_short_noise_is_described(ear, scripted, free, kind, seconds, text):
    scripted(lambda describes, **_: free if describes else ["ĠYeah"])
    assert read(ear, noise(seconds, -20, 16000), Hints("en"), kind).text == text


async def test_a_vocabulary_guides_spelling_and_puts_no_words_into_other_sounds(
    ear, piper, caller_speech
):
    terms = ["Zyrtec", "Katharyn", *(f"Product {number}" for number in range(198))]
    pcm = await say(piper, "en_US-john-medium", "This is Catherine, and I need more Zertek.")
    plain, guided = (read(ear, pcm, Hints("en", vocabulary=each)).text for each in ((), terms))
    assert not {"katharyn", "zyrtec"} & {*words(plain)}
    assert {"katharyn", "zyrtec"} <= {*words(guided)}, guided
    for other in (caller_speech, noise(1, -20, 16000)):
        unguided = read(ear, other, Hints("en")).text
        assert words(read(ear, other, Hints("en", vocabulary=terms)).text) == words(unguided)


def test_a_prompt_that_is_recited_is_not_believed(ear, scripted):
    scripted(
        lambda prompted, **_: ["ĠLondon", ",", "ĠParis", ",", "ĠRome"] if prompted else ["ĠNo"]
    )
    assert read(ear, noise(1, -20, 16000), Hints("en", vocabulary=["London"])).text == " No"


def test_a_draft_saves_passes_and_leaves_the_words_as_they_are(ear, caller_speech, monkeypatch):
    """Rounding differs with the number of rows, which may tip a close choice such as a comma."""
    batcher = ear.network.batcher
    monkeypatch.setattr(batcher, "_step", step := Mock(wraps=batcher._step))
    plain = read(ear, caller_speech, Hints("en"))
    right = plain.tokens
    assert step.call_count == len(right) + 1
    for draft in (right, right[:-2], [*right[:3], 500, *right[4:]], [*right[:3], *right[5:]]):
        step.reset_mock()
        assert words(read(ear, caller_speech, Hints("en"), draft=draft).text)[-7:] == SAID
        assert step.call_count <= len(right) // 2


@pytest.mark.parametrize(
    ("draft", "passes"),
    [
        ([1, 2, 3, 4, 5, 6], 1),
        ([1, 2, 3, 4], 3),
        ([1, 2, 9, 4, 5, 6], 3),
        ([1, 2, 5, 6], 4),
        ([1, 9, 2, 3, 4, 5, 6, 7, 8], 2),
        ([9] * 99, 7),
    ],
)
def test_any_draft_gives_the_tokens_of_plain_greedy_decoding(ear, draft, passes):
    vocabulary, fed, cache = ear.network.vocabulary, [], Mock(length=0)
    following = {(vocabulary.start, *range(1, id)): id for id in range(1, 7)}
    decoding = greedy(cache, vocabulary, [vocabulary.start], 20, [], draft, Cancellation())
    feed = next(decoding)
    with pytest.raises(StopIteration) as end:
        for _ in range(passes):
            fed[cache.length :] = feed.ids
            logits = np.zeros((len(feed.scored), len(vocabulary.tokens)), np.float32)
            for row, index in zip(logits, feed.scored, strict=True):
                row[following.get(tuple(fed[: cache.length + index + 1]), vocabulary.end)] = 50
            feed = decoding.send(logits)
    assert end.value.value.ids == [1, 2, 3, 4, 5, 6]


def test_clips_share_passes_and_each_gets_its_own_words(ear, caller_speech, monkeypatch):
    clips = [caller_speech, caller_speech[:20000], caller_speech[16000:]]
    alone = [words(ear.transcribe(clip, "en")) for clip in clips]
    batcher, sizes = ear.network.batcher, []
    real = batcher._step

    def step(feeds):
        while not sizes and len(batcher._members) < len(clips):
            time.sleep(0.01)
        sizes.append(len(feeds))
        return real(feeds)

    monkeypatch.setattr(batcher, "_step", step)
    with ThreadPoolExecutor(3) as threads:
        assert list(map(words, threads.map(ear.transcribe, clips, ["en"] * 3))) == alone
    assert max(sizes) == 3


def test_it_stops_in_the_encoder_or_between_two_tokens(ear, caller_speech, monkeypatch):
    batcher, cancellation = ear.network.batcher, Cancellation()
    step = Mock(wraps=batcher._step, side_effect=lambda _: cancellation.cancel() or DEFAULT)
    monkeypatch.setattr(batcher, "_step", step)
    for _ in range(2):
        with pytest.raises(Cancelled):
            read(ear, caller_speech, Hints("en"), cancellation=cancellation)
        assert step.call_count == 1


def test_a_cancelled_clip_frees_its_memory_without_a_collection(ear, caller_speech, monkeypatch):
    batcher, cancellation, caches = ear.network.batcher, Cancellation(), weakref.WeakSet()

    def step(feeds, step=batcher._step):
        caches.add(feeds[0].cache)
        cancellation.cancel()
        return step(feeds)

    monkeypatch.setattr(batcher, "_step", step)
    gc.disable()
    try:
        with suppress(Cancelled):
            read(ear, caller_speech, Hints("en"), cancellation=cancellation)
        batcher._thread.submit(int).result()
        assert cancellation.is_cancelled
        assert not caches
    finally:
        gc.enable()


def test_a_tune_is_described_and_not_put_into_words(ear):
    tune = np.concatenate([tone(0.25, 16000, hz=hz) for hz in (262, 330, 392, 523) * 2])
    assert describes_noise(ear.transcribe(tune, "en"))


def test_hears_a_word_or_two(ear, caller_speech):
    assert "".join(words(ear.transcribe(caller_speech[:8000], "en-GB"))) in ("alright", "allright")


def test_stops_at_the_length_that_the_audio_allows(ear, caller_speech, monkeypatch):
    monkeypatch.setattr("stt_engine.whisper.model._MAX_TOKENS", 5)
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
    assert type(ear)("base").setup.startswith("the CPU")
    assert "the GPU failed" in caplog.text


@pytest.fixture
def gpu(ear, monkeypatch):
    """What CTranslate2 gives for a model on the GPU. It computes on the CPU."""
    real = ctranslate2.models.Whisper
    on_cpu = real(str(find_model("base").converted()))
    model = Mock(wraps=on_cpu, n_mels=80, compute_type="int8_float16")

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
    assert type(ear)("base", Fallbacks(file)).setup.startswith("the GPU")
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
