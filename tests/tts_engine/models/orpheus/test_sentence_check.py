"""The self-check ends with a whole sentence, which only a model that should know it must say."""

import os
import shutil
from dataclasses import replace

import pytest

from sayline.app.engine_spec import EngineSpec
from sayline_core.errors import ModelError
from tests.support.llm import fast, make_orpheus
from tts_engine.models.orpheus import loader
from tts_engine.models.orpheus.checks import sentence_check
from tts_engine.models.orpheus.checks.self_check import CheckFailed
from tts_engine.models.orpheus.checks.sentence_check import SENTENCES, check_sentence
from tts_engine.models.orpheus.checks.trial import Pace
from tts_engine.models.orpheus.family import LAYOUT, MAYA1, ORPHEUS, ORPHEUS_VOICES, orpheus_for
from tts_engine.nn.llm import ops as llm_ops
from tts_engine.runners.interface import NoFrame


class Scripted:
    """A runner that gives each seed so many frames of a real sentence, over and over."""

    def __init__(self, tiny, lengths):
        ids = tiny.sentence("Hello")["output_ids"][:-1]
        codes = [(each - LAYOUT.first_id) % LAYOUT.codebook_size for each in ids]
        self._frames = [codes[at : at + 7] for at in range(0, len(codes), 7)]
        self._lengths = lengths
        self.prompts = []

    def add(self, request):
        self._made = 0
        self.prompts.append(request.prompt)
        return True

    def step(self, requests):
        if self._made == self._lengths[requests[0].seed]:
            return [NoFrame.STOPPED]
        self._made += 1
        return [self._frames[self._made % len(self._frames)]]

    def abort(self, request):
        pass


@pytest.fixture(scope="module")
def decoder(tiny):
    return make_orpheus(tiny).decoder


def test_unlucky_seeds_are_forgiven(tiny, decoder):
    runner = Scripted(tiny, [1000, 0, 25])
    check_sentence(runner, decoder, str.encode, ORPHEUS)
    assert len(runner.prompts) == 3


@pytest.mark.parametrize(("frames", "fault"), [(1000, "had not stopped"), (4, "after 0.3 s")])
def test_a_sentence_must_stop_at_a_plausible_length(tiny, decoder, frames, fault):
    with pytest.raises(CheckFailed, match=fault):
        check_sentence(Scripted(tiny, [frames] * 3), decoder, str.encode, ORPHEUS)


@pytest.mark.parametrize(("gain", "fault"), [(0.01, "silent"), (100, "too loud")])
def test_a_sentence_must_have_the_level_of_speech(tiny, decoder, monkeypatch, gain, fault):
    decode = decoder.decode
    monkeypatch.setattr(decoder, "decode", lambda *args: [x * float(gain) for x in decode(*args)])
    with pytest.raises(CheckFailed, match=fault):
        check_sentence(Scripted(tiny, [20] * 3), decoder, str.encode, ORPHEUS)


@pytest.mark.parametrize("language", ORPHEUS_VOICES)
def test_each_language_is_given_a_sentence_of_its_own(tiny, decoder, language):
    runner = Scripted(tiny, [12])
    check_sentence(runner, decoder, str.encode, orpheus_for(language, None))
    assert SENTENCES[language] in bytes(runner.prompts[0][2:-4]).decode()


def test_a_fast_path_that_cannot_stop_is_given_up(tiny, monkeypatch):
    monkeypatch.setattr(sentence_check, "MAX_FRAMES", 22)  # a little more than the sentence takes
    monkeypatch.setattr(sentence_check, "_SEEDS", [0])

    def never_stop(logits, seen, settings, draws):
        return llm_ops.sample(logits[:, : LAYOUT.codebook_size], seen, settings, draws)

    backend = make_orpheus(tiny, fast({"sample": never_stop}), must_speak=True)
    (fallback,) = backend.fallbacks
    assert "had not stopped" in fallback
    assert "LLM: float32 with plain torch" in backend.setup


def test_only_the_published_fine_tune_is_refused_for_it(tiny, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sentence_check, "MAX_FRAMES", 12)  # fewer than the sentence takes
    monkeypatch.setattr(sentence_check, "_SEEDS", [0])
    monkeypatch.setattr(loader, "measure_pace", lambda *_: Pace(0.01, 0.0))

    def load(name, **options):
        model = shutil.copytree(tiny.model, tmp_path / name, copy_function=os.symlink)
        return EngineSpec(model=str(model), codec=str(tiny.codec), **options).load()

    with pytest.raises(ModelError, match="could not say 'Hello, how can I help you today"):
        load("orpheus-3b-0.1-ft")
    (warning,) = load("orpheus-3b-0.1-pretrained").fallbacks
    assert "may not be tuned for the voice tara" in warning
    assert warning in caplog.text
    assert load("3b-de-ft-research_release").voices.names[0] == "jana"
    assert load("maya1").name == MAYA1.name


@pytest.mark.parametrize("reason", ["it may not stop", "it is too slow"])
def test_the_sentence_is_left_out_if(tiny, monkeypatch, reason):
    monkeypatch.setattr(sentence_check, "MAX_FRAMES", 12)
    family = ORPHEUS
    if reason == "it may not stop":
        family = replace(family, min_frames=10**9)
    else:
        monkeypatch.setattr(loader, "measure_pace", lambda *_: Pace(8.0, 0.0))
    assert not make_orpheus(tiny, family=family, must_speak=True).fallbacks
