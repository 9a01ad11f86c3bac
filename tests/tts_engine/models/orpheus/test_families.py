"""Maya1, Orpheus's other languages, and tags."""

import json
import os
import shutil
import unicodedata
from dataclasses import replace

import pytest
from tokenizers import Tokenizer

from sayline.app.engine_spec import EngineSpec
from sayline_core.errors import InvalidRequest, ModelError
from sayline_core.hub import ModelSource
from tests.support.llm import make_orpheus
from tts_engine.engine.backend import Job
from tts_engine.interface import Sampling
from tts_engine.models.orpheus.family import MAYA1, ORPHEUS, orpheus_for
from tts_engine.models.orpheus.prompt import build_prompt, load_tokenizer
from tts_engine.text import Piece


def spelled(family, voice, text):
    return bytes(build_prompt(str.encode, family, voice, text)[2:-4]).decode()


def request_for(backend, text, voice, **sampling):
    job = Job(Piece(text, 0), voice, Sampling(**sampling))
    assert backend.start(job)
    request = backend._work[job].request
    backend.release(job)
    return request


def test_maya1s_prompt_is_what_its_whole_tokenizer_would_make(tiny, tmp_path):
    whole = Tokenizer.from_file(str(tiny.model / "tokenizer.json"))
    whole.add_special_tokens(list(MAYA1.voices.tags))
    whole.save(str(tmp_path / "tokenizer.json"))
    encode = load_tokenizer(ModelSource(str(tmp_path)), MAYA1)
    prompt = build_prompt(encode, MAYA1, "A calm old man", "<sigh> Oh <laugh_harder><laugh>no!")
    text = '<description="A calm old man"> <sigh> Oh <laugh_harder><laugh>no!'
    expected = whole.encode(text, add_special_tokens=False).ids
    assert prompt == [128259, 128000, *expected, 128009, 128260, 128261, 128257]
    assert sum(token >= 156940 for token in prompt) == 3
    assert max(encode("<custom_token_2> <|eot_id|> <cough>")) < 256


def test_a_description_cannot_end_early_and_a_name_stands_for_one():
    assert spelled(MAYA1, 'deep">\n <scream>', "Hi.") == '<description="deep\') (scream)"> Hi.'
    assert spelled(MAYA1, "man", "Hi.").startswith('<description="Realistic male voice')


def test_maya1_takes_any_description_but_no_mistyped_name():
    voices = MAYA1.voices
    assert (voices.choose(None), voices.choose("A child")) == ("woman", "A child")
    with pytest.raises(InvalidRequest, match="woman, man, or describe one"):
        voices.choose("tara")
    with pytest.raises(InvalidRequest, match="at most 500"):
        voices.choose("very " * 101)
    with pytest.raises(InvalidRequest, match="unknown voice"):
        ORPHEUS.voices.choose("A child")


def test_maya1_has_defaults_of_its_own_and_room_for_the_longest_description(tiny):
    backend = make_orpheus(tiny, family=MAYA1)
    usual = request_for(backend, "Hello.", "woman")
    assert (usual.temperature, usual.top_p, usual.repetition_penalty) == (0.4, 0.9, 1.1)
    assert (backend.name, usual.min_frames) == ("maya1", 4)
    assert request_for(backend, "Hello.", "woman", max_tokens=7).min_frames == 1
    longest = request_for(backend, "a" * 280, "𝕒 " + "𝕒" * 498)
    assert longest.max_frames == request_for(backend, "a" * 280, "man").max_frames


def test_a_tag_is_given_time(tiny):
    backend = make_orpheus(tiny)
    tagged, plain = (request_for(backend, text, "tara") for text in ("Oh <laugh>", "Oh laughs!"))
    assert tagged.max_frames - plain.max_frames >= 20
    assert spelled(ORPHEUS, "tara", "Oh <laugh>") == "tara: Oh <laugh>"


def test_tags_with_no_row_in_the_model_are_refused_at_start(tiny, tmp_path):
    model = shutil.copytree(tiny.model, tmp_path / "model", copy_function=os.symlink)
    raw = json.loads((model / "tokenizer.json").read_text())
    raw["added_tokens"].append({"content": "<sigh>", "id": 156956})
    (model / "tokenizer.json").unlink()
    (model / "tokenizer.json").write_text(json.dumps(raw))
    with pytest.raises(ModelError, match=r"tokenizer has ids .* same model"):
        make_orpheus(replace(tiny, model=model), family=MAYA1)


@pytest.mark.parametrize(
    ("options", "engine", "model", "voices"),
    [
        ({"language": "de"}, "orpheus", "3b-de-ft-research_release", "jana thomas max"),
        ({"language": "it"}, "orpheus", "3b-es_it-ft-research_release", "pietro giulia carlo"),
        ({"language": "zh", "model": "a/mine"}, "orpheus", "mine", "长乐 白芷"),
        ({"model": "a/3b-fr-ft-research_release"}, "orpheus", "3b-fr-", "pierre amelie marie"),
        ({"model": "a/3b-es_it-ft"}, "orpheus", "es_it", "javi sergio maria pietro giulia carlo"),
        ({"engine": "maya1"}, "maya1", "maya-research/maya1", "woman man"),
        ({"model": "maya-research/maya1"}, "maya1", "maya-research/maya1", "woman man"),
    ],
)
def test_options_choose_the_model_and_its_voices(options, engine, model, voices):
    spec = EngineSpec(**options)
    assert (spec.choose(), list(spec.family.voices.names)) == (engine, voices.split())
    assert model in spec.sources()[0].name


def test_a_voice_is_found_however_it_is_composed_and_english_names_still_work():
    voices = orpheus_for("ko", None).voices
    assert voices.choose(unicodedata.normalize("NFD", "유나")) == "유나"
    assert voices.choose("tara") == "tara"


@pytest.mark.parametrize(
    ("text", "stop"), [("你好", "。"), ("नमस्ते", "।"), ("안녕", "."), ("Olé", "."), ("好！", "")]
)
def test_a_missing_full_stop_is_the_scripts_own(text, stop):
    assert spelled(ORPHEUS, "v", text) == f"v: {text}{stop}"
