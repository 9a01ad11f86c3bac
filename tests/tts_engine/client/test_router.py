from contextlib import AsyncExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sayline_core.errors import InvalidRequest, Unavailable
from tests.support.audio import tone
from tests.support.contract import Contract, idle
from tests.support.doubles import ToneBackend
from tts_engine.client.router import Router
from tts_engine.engine.engine import Engine
from tts_engine.interface import Reference, SpeechRequest, Voices


class Named:
    """Gives back who was asked to speak, and what for."""

    def __init__(self, name, voices):
        self.name, self.voices = name, voices

    def speak(self, request):
        return self.name, request.reference or request.voice


@pytest.fixture
def router():
    return Router(
        Named("main", Voices(["ann", "bob"], unlisted=["cy"], tags=["<sigh>"])),
        {
            "two": Named("two", Voices(["bob", "cy"], described=True, cloners=["orpheus"])),
            "three": Named("three", Voices(cloners=["qwen3"], tags=["<sigh>", "<cry>"])),
        },
    )


def test_lists_every_voice_under_a_name_that_reaches_it(router):
    voices = router.voices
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
def test_the_voice_chooses_the_engine(router, voice, spoken_by):
    assert router.speak(SpeechRequest(voice)) == spoken_by


def test_a_recording_goes_to_the_engine_that_it_names_or_the_first_that_clones(router):
    reference = Reference("digest", "Hello.", lambda: tone(1))
    for engine, spoken_by in [(None, "two"), ("three", "three")]:
        request = SpeechRequest(reference=replace(reference, engine=engine))
        assert router.speak(request) == (spoken_by, reference)
    with pytest.raises(InvalidRequest, match="'main' cannot clone a voice; two, three can"):
        router.speak(SpeechRequest(reference=replace(reference, engine="main")))


def test_nothing_is_offered_until_every_engine_is_known():
    late = SimpleNamespace(voices=Voices())
    router = Router(late, {"two": Named("two", Voices(["ann"]))})
    with pytest.raises(Unavailable):
        router.speak(SpeechRequest("ann"))
    late.voices = Voices(["ann"])
    assert router.voices.names == ["ann", "two/ann"]


class TestContract(Contract):
    @pytest.fixture
    def wanted(self):
        return SpeechRequest("other/1000")

    @pytest.fixture
    async def synthesizer(self):
        async with AsyncExitStack() as stack:
            main, other = [
                await stack.enter_async_context(Engine(ToneBackend(slots)).running())
                for slots in (0, 2)
            ]
            router = Router(main, {"other": other})
            yield router
            await idle(router)
