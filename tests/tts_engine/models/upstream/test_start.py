"""What is found out about a server at start-up, and what is said when it cannot be used."""

import logging
import subprocess
import sys

import pytest
from aiohttp import web

from sayline_core import model_server as endpoint
from sayline_core.errors import ModelError
from tests.support import speech_servers as doubles
from tests.support.speaking import speak_whole
from tests.support.speech_servers import connected, engine_for, refusal
from tts_engine.interface import SpeechRequest

TEXT = "Of course."


class Unnamed(doubles.SglangOmni):
    """As it looks from behind a gateway."""

    owner = "acme"


class NeverStreams(doubles.FasterQwen):
    rate = 22050

    async def speak(self, request, body):
        return self.whole(self.speech(body["input"]))


class StreamsWithoutItsRate(NeverStreams):
    async def speak(self, request, body):
        if body["response_format"] == "wav":
            return await super().speak(request, body)
        return await self.stream(request, self.speech(body["input"]), "audio/pcm")


class GptSovitsAt48k(doubles.GptSovits):
    rate = 48000


async def problem_with(server, **options):
    with pytest.raises(ModelError) as raised:
        async with connected(server, **options):
            pass
    return str(raised.value)


WAV, PCM, STREAM = {"response_format": "wav"}, {"response_format": "pcm"}, {"stream": True}
HIGGS = {"model": "bosonai/higgs", "voice": "default", "input": TEXT}
UNLISTED = {"model": "tts-1", "voice": "alloy", "input": TEXT}
MEI = dict(doubles.GptSovits.given_voices)["mei"]
SOVITS = MEI | {"text": TEXT, "text_lang": "auto", "text_split_method": "cut0", "media_type": "wav"}


@pytest.mark.parametrize(
    ("double", "body"),
    [
        (doubles.OpenAi, UNLISTED | WAV | {"model": "gpt-4o-mini-tts"}),
        (doubles.FasterQwen, UNLISTED | WAV),
        (doubles.Kokoro, UNLISTED | PCM | STREAM | {"model": "kokoro", "voice": "af_heart"}),
        (doubles.SglangOmni, HIGGS | PCM | STREAM),
        (Unnamed, HIGGS | PCM | STREAM),
        (NeverStreams, UNLISTED | WAV),
        (StreamsWithoutItsRate, UNLISTED | PCM | STREAM),
        (doubles.Maya3, {"model": "maya3", "voice": "plain", "input": TEXT} | PCM),
        (doubles.GptSovits, SOVITS | {"streaming_mode": 2}),
        (GptSovitsAt48k, SOVITS | {"streaming_mode": 2}),
    ],
)
async def test_each_server_is_asked_in_the_way_that_it_streams_and_heard_exactly(double, body):
    async with double().serving() as server, engine_for(server) as engine:
        chunks = await speak_whole(engine, SpeechRequest(), TEXT)
        assert server.bodies == [body]
        assert b"".join(chunk.pcm.tobytes() for chunk in chunks) == server.speech(TEXT)
        assert {chunk.sample_rate for chunk in chunks} == {server.rate}
        assert ("streamed" in (await engine.status()).setup) == (double is not NeverStreams)


async def test_voices_are_discovered_with_the_default_first_and_without_clones():
    async with doubles.SglangOmni().serving() as server, connected(server) as backend:
        assert backend.voices.names == ["default", "belinda"]
    async with doubles.Maya3().serving() as server:
        server.voices["sayline-clone-0123"] = None
        async with connected(server, kind="openai") as backend:
            assert backend.voices.names == ["plain", "Asha"]
            assert backend.setup.startswith("Maya3")


async def test_given_voices_bring_their_fields_with_the_types_that_json_has():
    fields = {"voice": "440", "speed": "1.25", "ref_text": "true", "x": "[1]", "y": "NaN", "z": ""}
    async with (
        doubles.SglangOmni().serving() as server,
        engine_for(server, voices={"belinda": {}, "brisk": fields}, model="mine") as engine,
    ):
        assert engine.voices.names == ["belinda", "brisk"]
        for voice in engine.voices.names:
            await speak_whole(engine, SpeechRequest(voice), TEXT)
    plain = HIGGS | PCM | STREAM | {"model": "mine", "voice": "belinda"}
    assert server.bodies == [plain, plain | fields | {"speed": 1.25, "x": [1]}]


@pytest.mark.parametrize(
    ("double", "tail"),
    [
        *[(doubles.Kokoro, tail) for tail in ("/", "/v1", "/v1/", "/v1/audio/speech")],
        (doubles.GptSovits, "/tts"),
    ],
)
async def test_the_url_may_go_as_far_as_the_route(double, tail):
    async with double().serving() as server, connected(server, url=server.url + tail) as backend:
        assert backend.voices.names[0] in ("af_heart", "mei")


@pytest.mark.parametrize(
    ("double", "options", "words"),
    [
        (doubles.OpenAi, {"url": "localhost:8000"}, "--engine-url must be of the form"),
        (doubles.OpenAi, {"key": "two\nlines"}, "--engine-key must be one line"),
        (doubles.OpenAi, {"model": "gpt-4o"}, "The model gpt-4o does not exist"),
        (doubles.OpenAi, {"voices": {"a": {"stream": "true"}}}, "'a' cannot set stream"),
        (doubles.OpenAi, {"voices": {"nova": {"pitch": "2"}}}, "Unknown parameter: 'pitch'"),
        (doubles.Kokoro, {"voices": {"af_heart": {}, "nobody": {}}}, "(Voice 'nobody' not found.)"),
        (doubles.GptSovits, {"kind": "maya3"}, "answered 404"),
        (doubles.GptSovits, {"model": "v4"}, "give no --model"),
        (doubles.GptSovits, {"voices": {}}, "Give --engine-voices with ref_audio_path"),
        (doubles.GptSovits, {"voices": {"mei": {"prompt_lang": "zh"}}}, "'mei' needs ref_audio"),
        (
            doubles.GptSovits,
            {"voices": {"mei": MEI, "li": MEI | {"ref_audio_path": "missing.wav"}}},
            "voice 'li': the speech server answered 400 (tts failed: missing.wav not exists)",
        ),
    ],
)
async def test_what_is_wrong_is_named(double, options, words):
    async with double().serving() as server:
        assert words in await problem_with(server, **options)


@pytest.mark.parametrize("double", [doubles.OpenAi, doubles.GptSovits])
async def test_a_server_that_is_not_running(double):
    async with double().serving() as server:
        pass
    problem = await problem_with(server)
    assert server.url in problem and "cannot be reached" in problem


async def test_a_server_that_sends_only_mp3():
    async def mp3(_):
        return web.Response(body=b"\xff\xfb" * 500, content_type="audio/mpeg")

    async with doubles.FasterQwen().serving() as server:
        server.replies = [mp3] * 10
        assert "(audio/mpeg) is not WAV or PCM" in await problem_with(server)


async def test_a_loading_or_full_server_is_waited_for_but_not_for_ever(monkeypatch):
    async def loading(_):
        return web.json_response({"detail": "Model not loaded"}, status=503)

    async def full(_):
        return refusal(429, "slow down")

    monkeypatch.setattr(endpoint, "_ASK_AGAIN_S", 0.01)
    async with doubles.FasterQwen().serving() as server:
        server.replies = [loading, full, loading]
        async with engine_for(server) as engine:
            assert await speak_whole(engine, SpeechRequest(), TEXT)
        server.replies = [loading] * 1000
        monkeypatch.setattr(endpoint, "_LOADING_TIMEOUT_S", 0.05)
        assert "(Model not loaded). Try again once it has loaded" in await problem_with(server)


async def test_the_key_is_sent_but_never_shown_or_redirected(caplog):
    async def redirect(_):
        return web.Response(status=307, headers={"Location": other.url + other.route})

    async def echo(request):
        return refusal(500, f"no luck for {request.headers['Authorization']}")

    caplog.set_level(logging.DEBUG, "tts_engine")
    async with (
        doubles.OpenAi(key="s3cret").serving() as server,
        doubles.OpenAi().serving() as other,
    ):
        async with engine_for(server) as engine:
            shown = [(await engine.status()).setup, await problem_with(server, key="s3cret?")]
        for reply in (redirect, echo):
            server.replies = [reply] * 10
            shown.append(await problem_with(server))
    assert "Give its key as --engine-key" in shown[1]
    assert "redirect" in shown[2] and not other.bodies
    assert "no luck for Bearer ***" in shown[3]
    assert server.url in caplog.text and "s3cret" not in caplog.text + "".join(shown)


def test_it_loads_no_model_or_media_library():
    code = "import sys, tts_engine.models.upstream.loader; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    assert not {"torch", "av", "pydantic"} & set(loaded.stdout.split())
