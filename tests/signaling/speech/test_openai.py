import asyncio
import base64
import json

import numpy as np
import openai
import pytest

from tests.support.audio import pitch
from tests.support.servers import get, tone_server
from tests.support.speech import THREE, decode, pcm_of, samples, speak
from tts_engine.interface import MAX_TEXT_CHARS, Sampling
from tts_engine.voices.aliases import ALIASES


def sdk_for(http, key="unused"):
    return openai.AsyncOpenAI(base_url=f"{http._base_url}/v1", api_key=key)


@pytest.fixture
async def sdk(http):
    async with sdk_for(http) as sdk:
        yield sdk


async def test_the_sdk_gets_mp3_and_streams_pcm(http, sdk):
    pcm = await pcm_of(http, THREE)
    reply = await sdk.audio.speech.create(
        model="gpt-4o-mini-tts", voice="alloy", input=THREE, instructions="Be brisk."
    )
    assert len(decode(reply.content)) == pytest.approx(len(pcm), abs=2400)
    async with sdk.audio.speech.with_streaming_response.create(
        model="anything", voice={"id": "1000"}, input=THREE, response_format="pcm"
    ) as streamed:
        heard = samples(b"".join([chunk async for chunk in streamed.iter_bytes()]))
    assert len(heard) == len(pcm) and pitch(heard) == pytest.approx(1000, abs=1)
    assert streamed.headers["X-Sample-Rate"] == "24000"
    assert (await get(http, f"/v1/requests/{streamed.request_id}"))["state"] == "completed"


async def test_events_join_into_the_same_file_and_end_with_usage(http, sdk):
    async with sdk.audio.speech.with_streaming_response.create(
        model="gpt-4o-mini-tts", voice="ash", input="Hi all", stream_format="sse"
    ) as reply:
        lines = [line async for line in reply.iter_lines() if line]
    assert reply.headers["Content-Type"] == "text/event-stream"
    *deltas, done = [json.loads(line.removeprefix("data: ")) for line in lines]
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    audio = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert audio == await speak(http, input="Hi all")
    usage = {"input_tokens": 3, "output_tokens": 21, "total_tokens": 24}
    assert done == {"type": "speech.audio.done", "usage": usage}


async def test_extras_reach_the_model(sdk, backend):
    sampling = {"temperature": 0.4, "top_p": 0.8, "top_k": 9, "repetition_penalty": 1.2, "seed": 0}
    extras = {"max_new_tokens": 700, "initial_codec_chunk_frames": 2, "lang": "de"}
    await sdk.audio.speech.create(
        model="tts-1", voice="nova", input="Hallo", extra_body=sampling | extras | {"odd": [1]}
    )
    (job,) = backend.started
    assert job.sampling == Sampling(**sampling, max_tokens=700)
    assert (job.first_chunk_frames, job.language) == (2, "de")


async def test_the_sdk_understands_refusals_and_the_list_of_models():
    async with tone_server(api_key=("key",)) as http:
        async with sdk_for(http, "wrong") as sdk:
            with pytest.raises(openai.AuthenticationError):
                await sdk.audio.speech.create(model="tts-1", voice="alloy", input="Hi")
        async with sdk_for(http, "key") as sdk:
            with pytest.raises(openai.BadRequestError, match=r"from 0\.25 to 4") as refusal:
                await sdk.audio.speech.create(model="tts-1", voice="alloy", input="Hi", speed=5)
            assert refusal.value.param == "speed"
            models = [model.id async for model in sdk.models.list()]
    assert models == ["sayline", "tts-1", "tts-1-hd", "gpt-4o-mini-tts"]


async def test_voices_are_taken_as_clients_send_them(http, backend):
    for voice in (*ALIASES, " echo", "Nova", "default", "plain", "", None, " 1000"):
        await pcm_of(http, "Hi", voice=voice)
    assert [job.voice for job in backend.started] == ["440"] * 19 + ["1000"]


@pytest.mark.parametrize(
    ("fields", "param", "says"),
    [
        ({"input": None}, "input", "required"),
        ({"input": " \n"}, "input", "empty"),
        ({"input": 5}, "input", "string"),
        ({"input": "a" * (MAX_TEXT_CHARS + 1)}, "input", "100000"),
        ({"voice": "nobody"}, "voice", "440, 1000"),
        ({"voice": {"name": "440"}}, "voice", "string"),
        ({"response_format": "ogg"}, "response_format", "'mp3', 'opus'"),
        ({"stream_format": "json"}, "stream_format", "'sse'"),
        ({"speed": 0}, "speed", "from 0.25 to 4"),
        ({"speed": float("nan")}, "speed", "from 0.25 to 4"),
        ({"temperature": "hot"}, "temperature", "from 0.0 to 2.0"),
        ({"seed": 1.5}, "seed", "an integer from 0"),
        ({"max_tokens": 1}, "max_tokens", "from 7"),
        ({"max_new_tokens": 1}, "max_new_tokens", "to 7"),
        ({"initial_codec_chunk_frames": -1}, "initial_codec_chunk_frames", "from 0 to 1000"),
        ({"stop_token_ids": [1] * 65}, "stop_token_ids", "64"),
        ({"timeout_sec": 0}, "timeout_sec", "from 0.001"),
        ({"request_id": "a\r\nb"}, "request_id", "pattern"),
        ({"ref_audio": "me.wav"}, "ref_audio", "POST /v1/voices"),
        ({"speaker_wav": "me.wav"}, "speaker_wav", "POST /v1/voices"),
        ({"references": [{"audio_path": "me.wav"}]}, "references", "POST /v1/voices"),
    ],
)
async def test_a_bad_field_is_named(http, backend, fields, param, says):
    response = await http.post("/v1/audio/speech", json={"input": "Hi"} | fields)
    error = (await response.json())["error"]
    assert (response.status, error["param"]) == (400, param)
    assert says in error["message"]
    assert not backend.started


async def test_a_bad_body_is_refused(http):
    for body, status in ((b"", 400), (b"[]", 400), (b"\xff", 400), (b" " * 1_000_000, 400)):
        assert (await http.post("/v1/audio/speech", data=body)).status == status
    response = await http.post("/predict", json={"prompt": "Hi", "ref_audio": "A" * 2_000_000})
    assert response.status == 413
    assert "POST /v1/voices" in (await response.json())["error"]["message"]


async def test_the_longest_text_fits_however_it_is_escaped(http):
    text = "Hello. " + "𠀀" * (MAX_TEXT_CHARS - 7)
    assert len(json.dumps(text)) > 1_100_000
    assert len(await pcm_of(http, text, max_frames=2)) == 2 * 1920


@pytest.mark.parametrize("path", ["/predict", "/v1/audio/speech"])
async def test_the_orpheus_shape_gives_wav(http, backend, path):
    fields = {"prompt": THREE, "voice": "1000", "stop_token_ids": [128258], "request_id": "job-1"}
    streamed = await http.post(path, json=fields)
    audio = await streamed.read()
    assert (streamed.content_type, streamed.headers["X-Request-ID"]) == ("audio/wav", "job-1")
    assert streamed.content_length is None and audio.startswith(b"RIFF\xff")
    assert list(backend.started[0].stop_token_ids) == [128258]

    whole = await http.post(path, json=fields | {"streaming": False})
    assert whole.content_length == len(audio)
    assert np.array_equal(decode(await whole.read()), samples(audio[44:]))
    total_ms = (await get(http, "/v1/requests/job-1"))["timings"]["total_ms"]
    assert float(whole.headers["X-Generation-Time"]) == pytest.approx(total_ms / 1000, abs=0.001)


async def test_open_webui_finds_models_and_voices(http):
    assert (await get(http, "/v1/audio/models"))["models"][0]["id"] == "sayline"
    voices = (await get(http, "/v1/audio/voices"))["voices"]
    assert {voice["id"]: voice["name"] for voice in voices} == {"440": "440", "1000": "1000"}


@pytest.mark.parametrize(
    ("given", "code"), [("English", "en"), ("PT_BR", "pt-BR"), ("Auto", None), (" ", None)]
)
async def test_a_language_reaches_the_model_as_a_code(http, backend, given, code):
    await pcm_of(http, "Hi", language=given)
    assert backend.started[0].language == code


@pytest.mark.parametrize(
    ("path", "field", "value", "says"),
    [
        ("/predict", "language", "Klingon", "must be a code such as en"),
        ("/tts", "text_lang", "中文", "must be a code such as en"),
        ("/predict", "voice", "\ud83d", "is not valid Unicode"),
        ("/predict", "max_frames", True, "must be an integer from 1 to 1500"),
        ("/predict", "temperature", False, "must be a number from 0.0 to 2.0"),
        ("/tts", "speed_factor", True, "must be a number from 0.25 to 4"),
        ("/tts", "fragment_interval", True, "must be a number from 0 to 5"),
    ],
)
async def test_a_value_that_could_only_be_misread_is_refused(http, path, field, value, says):
    response = await http.post(path, json={"text": "Hi", field: value})
    error = (await response.json())["error"]
    assert (response.status, error["param"]) == (400, field) and says in error["message"]


async def test_half_an_emoji_at_the_end_of_a_text_is_not_read(http, backend):
    await pcm_of(http, "Well done \ud83d")
    assert [job.piece.text.strip() for job in backend.started] == ["Well done"]


async def test_thirty_requests_at_once_all_succeed_with_no_retry(http):
    async with sdk_for(http) as client:
        create = client.with_options(max_retries=0).audio.speech.create
        replies = await asyncio.gather(
            *(
                create(model="tts-1", voice="alloy", input="Hi you.", response_format="pcm")
                for _ in range(30)
            )
        )
    assert {len(reply.content) for reply in replies} == {7 * 2400}
