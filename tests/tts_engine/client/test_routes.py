from dataclasses import replace

import pytest

from sayline_core.errors import InvalidRequest, Unavailable
from tests.support.audio import tone
from tts_engine.client.routes import VoiceRoutes
from tts_engine.interface import Reference, SpeechRequest, Voices


@pytest.fixture
def routes():
    return VoiceRoutes(
        {
            "main": Voices(["ann", "bob"], unlisted=["cy"], tags=["<sigh>"]),
            "two": Voices(["bob", "cy"], described=True, cloners=["orpheus"]),
            "three": Voices(cloners=["qwen3"], tags=["<sigh>", "<cry>"]),
        }
    )


def test_lists_every_voice_under_a_name_that_reaches_it(routes):
    voices = routes.voices
    assert (voices.names, voices.cloners) == (["ann", "bob", "two/bob", "cy"], ["two", "three"])
    assert (voices.described, voices.tags) == (True, ["<sigh>", "<cry>"])


@pytest.mark.parametrize(
    ("voice", "spoken_by"),
    [
        (None, ("main", "ann")),
        ("bob", ("main", "bob")),
        ("two/bob", ("two", "bob")),
        ("cy", ("two", "cy")),
        ("two/cy", ("two", "cy")),
        ("a low voice", ("two", "a low voice")),
    ],
)
def test_the_voice_chooses_the_engine(routes, voice, spoken_by):
    engine, request = routes.route(SpeechRequest(voice))
    assert (engine, request.voice) == spoken_by


def test_a_recording_goes_to_the_engine_that_it_names_or_the_first_that_clones(routes):
    reference = Reference("digest", "Hello.", lambda: tone(1))
    for engine, spoken_by in [(None, "two"), ("three", "three")]:
        request = SpeechRequest(reference=replace(reference, engine=engine))
        assert routes.route(request) == (spoken_by, SpeechRequest(reference=reference))
    with pytest.raises(InvalidRequest, match="'main' cannot clone a voice; two, three can"):
        routes.route(SpeechRequest(reference=replace(reference, engine="main")))


def test_nothing_is_offered_until_every_engine_is_known():
    engines = {"main": Voices(), "two": Voices(["ann"])}
    with pytest.raises(Unavailable):
        VoiceRoutes(engines).route(SpeechRequest("ann"))
    assert VoiceRoutes(engines | {"main": Voices(["ann"])}).voices.names == ["ann", "two/ann"]
