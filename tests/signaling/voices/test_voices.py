import asyncio
import base64
import io
import time

import aiohttp
import numpy as np
import pytest

from sayline.bench.isolation.files import many_channels
from signaling.voices.uploads import read_upload
from tests.support.audio import pitch, tone
from tests.support.doubles import until
from tests.support.servers import get, tone_server
from tests.support.uploads import stalled_uploads
from tests.support.voices import ToneCloner, audio_file
from tts_engine.voices.recording import MAX_FILE_BYTES

WAV = audio_file(tone(6, hz=500))
B64 = base64.b64encode(WAV).decode()
CLONE = {"name": "ada", "ref_audio": B64, "ref_text": "A tone."}


@pytest.fixture
def backend():
    return ToneCloner()


@pytest.fixture
async def http(backend):
    async with tone_server(backend) as http:
        yield http


async def send(http, method, path, status, **body):
    async with http.request(method, path, **body) as response:
        reply = await response.json()
        assert response.status == status, reply
        return reply.get("error", reply)


async def register(http, status=201, **fields):
    return await send(http, "POST", "/v1/voices", status, json=fields)


async def heard(http, voice):
    body = {"input": "Hello there.", "voice": voice, "response_format": "pcm"}
    async with http.post("/v1/audio/speech", json=body, raise_for_status=True) as response:
        return pitch(np.frombuffer(await response.read(), np.int16))


def form(**fields):
    data = aiohttp.FormData(default_to_multipart=True)
    for name, value in fields.items():
        if isinstance(value, bytes):
            data.add_field(name, io.BytesIO(value), filename="../some file")
        else:
            data.add_field(name, value)
    return data


async def test_a_voice_from_its_upload_to_its_removal(http):
    words = "Grüß dich,\r\nZoë.\r\n".encode("utf-16")
    data = form(
        name="Zoe\u0308 长乐", ref_audio=WAV, ref_text=words, top_p="0.5", seed="7", base=""
    )
    async with http.post("/v1/voices", data=data) as response:
        assert response.status == 201
        path = response.headers["Location"]

    async def ready():
        return (about := await get(http, path))["prompt"] == "ready" and about

    assert await until(ready) == {
        "name": "Zoë 长乐",
        "kind": "clone",
        "ref_text": "Grüß dich, Zoë.",
        "language": None,
        "engine": None,
        "duration_s": 6.0,
        "top_p": 0.5,
        "seed": 7,
        "prompt": "ready",
        "problem": None,
    }
    assert (await get(http, "/v1/voices"))["voices"] == ["440", "1000", "Zoë 长乐"]
    assert await heard(http, "Zoe\u0308 长乐") == 500
    assert await send(http, "DELETE", path, 200) == {"id": "Zoë 长乐", "deleted": True}
    for method in ("GET", "DELETE"):
        assert (await send(http, method, path, 404))["code"] == "voice_not_found"


@pytest.mark.parametrize(
    "audio",
    [
        f"data:audio/wav;codecs=1;base64,{B64}",
        base64.encodebytes(WAV).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(WAV).decode().rstrip("="),
    ],
    ids=["data URL", "lines", "URL-safe"],
)
async def test_takes_base64_as_people_make_it(http, audio):
    assert (await register(http, **CLONE | {"ref_audio": audio}))["duration_s"] == 6
    await send(http, "POST", "/v1/voices", 201, data=form(name="bo", ref_audio=audio, mode="spk"))
    assert [await heard(http, name) for name in ("ada", "bo")] == [500, 500]


@pytest.mark.parametrize("lead", range(6))
async def test_takes_base64_with_jsons_escapes_wherever_they_fall(http, lead):
    escaped = "\\n" + " " * lead + "".join(f"\\u{ord(digit):04X}" for digit in B64[:50_000])
    escaped += B64[50_000:].replace("/", "\\/")
    body = f'{{"ref_audio": "", "ref_audio_b64" : "{escaped}", "name": "ada", "mode": "spk"}}'
    assert (await send(http, "POST", "/v1/voices", 201, data=body))["duration_s"] == 6
    assert await heard(http, "ada") == 500


async def test_takes_what_maya3s_clients_send(http, monkeypatch):
    async def read_slowly(*args):
        await asyncio.sleep(0.05)
        return await read_upload(*args)

    monkeypatch.setattr("signaling.voices.routes.read_upload", read_slowly)
    began = time.monotonic()
    fields = {"voice_id": "asha", "ref_text": "नमस्ते", "lang": "hi", "mode": "icl"}
    reply = await register(http, **fields, ref_audio_b64=B64, replace=False)
    assert [reply[key] for key in ("id", "mode", "ref_lang")] == ["asha", "icl", "hi"]
    assert 0.05 <= reply["register_s"] <= round(time.monotonic() - began, 3)
    assert (await register(http, 409, **fields, ref_audio_b64=B64))["code"] == "voice_exists"
    other = form(**fields, ref_audio=audio_file(tone(1, hz=700)), replace="true")
    await send(http, "POST", "/v1/voices", 201, data=other)
    assert await heard(http, "asha") == 700


async def test_presets_descriptions_and_built_in_voices(http):
    await register(http, name="old", description="An old man")
    assert (await register(http, name="{calm}?", base="old", top_k=5))["kind"] == "preset"
    assert await heard(http, "{calm}?") == 300
    assert (await send(http, "DELETE", "/v1/voices/old", 409))["code"] == "voice_in_use"
    await send(http, "DELETE", "/v1/voices/%7Bcalm%7D%3F", 200)
    assert (await register(http, 409, name="440", base="1000"))["code"] == "voice_exists"
    assert "built in" in (await send(http, "DELETE", "/v1/voices/440", 400))["message"]
    alias = await get(http, "/v1/voices/nova")
    assert (alias["kind"], alias["base"]) == ("alias", "440")
    await register(http, name="nova", base="1000")
    assert await heard(http, "nova") == 1000


async def test_names_the_field_that_is_bad_and_stores_nothing(http):
    preset = {"ref_audio": None, "ref_text": None, "base": "440"}
    for change, param, problem in [
        ({"name": None}, "name", "required"),
        ({"name": "../../etc/passwd"}, "name", "slash"),
        ({"name": ".."}, "name", "letter"),
        ({"name": "a\u202eb"}, "name", "invisible"),
        ({"name": "a\0"}, "name", "control"),
        ({"name": "a" * 65}, "name", "64"),
        ({"ref_text": "a\ud800"}, "ref_text", "not valid Unicode"),
        ({"ref_text": " "}, "ref_text", "the words"),
        ({"ref_audio": "/etc/voice.wav"}, "ref_audio", "paths and URLs"),
        ({"ref_audio": "http://127.0.0.1/voice.wav"}, "ref_audio", "paths and URLs"),
        ({"ref_audio": B64[:100_000]}, "ref_audio", "cut short"),
        ({"ref_audio": list(WAV[:20_000])}, "ref_audio", "one string of base64"),
        ({"ref_audio_b64": B64}, "ref_audio", "one file"),
        ({"base": "440"}, None, "give one of"),
        ({"language": "Klingon"}, "language", "pt-BR"),
        ({"engine": "piper"}, "engine", "cannot clone"),
        ({"temperature": 3}, "temperature", "from 0.0 to 2.0"),
        ({"top_p": float("nan")}, "top_p", "from 0.0 to 1.0"),
        ({"seed": True}, "seed", "an integer"),
        ({"temprature": 1}, "temprature", "unknown field"),
        (preset | {"base": "nobody"}, "base", "choose from 440"),
        (preset | {"name": "nova", "base": "nova"}, "base", "its own base"),
        (preset | {"ref_text": "Hello."}, "ref_text", "only with ref_audio"),
        (preset | {"base": None, "description": "old"}, "description", "several words"),
    ]:
        error = await register(http, 400, **CLONE | change)
        assert error["param"] == param and problem in error["message"], error
    assert (await get(http, "/v1/voices"))["voices"] == ["440", "1000"]


async def test_refuses_bodies_that_are_too_large_or_malformed(http):
    async def problem(data, content_type=None):
        headers = {"Content-Type": content_type} if content_type else {}
        error = await send(http, "POST", "/v1/voices", 400, data=data, headers=headers)
        return error["message"]

    huge = bytes(2 * MAX_FILE_BYTES)
    assert "over 12 MiB" in await problem(form(name="ada", ref_audio=huge))
    assert "over 12 MiB" in await problem(io.BytesIO(huge), "application/json")
    assert "goes in ref_audio" in await problem(form(name="ada", file=WAV))
    assert "32 parts" in await problem(form(**{f"f{n}": "x" for n in range(40)}))
    assert "not valid JSON" in await problem({"name": "ada"})
    assert "not valid JSON" in await problem('{"name": "ada", "ref_audio": "UklG')
    assert "cannot be read" in await problem("x", "multipart/form-data")
    part = '--b\r\nContent-Disposition: form-data; name="name"\r\n\r\nada\r\n'
    assert "given twice" in await problem(part * 2 + "--b--", "multipart/form-data; boundary=b")
    for broken in ("", part, part[:20], "--b\r\n\r\nada\r\n--b--"):
        assert "cannot be read" in await problem(broken, "multipart/form-data; boundary=b")


async def test_stalled_uploads_keep_nobody_waiting(http):
    async with stalled_uploads(http, "/v1/voices", "ref_audio"), asyncio.timeout(20):
        await register(http, **CLONE)


async def test_a_recording_of_many_channels_fits_in_a_helpers_memory(http):
    data = form(name="ada", mode="spk", ref_audio=many_channels(29))
    assert (await send(http, "POST", "/v1/voices", 201, data=data))["duration_s"] == 29
    assert await heard(http, "ada") == 440


async def test_an_engine_that_cannot_says_so():
    async with tone_server() as http:
        assert "no engine that can clone" in (await register(http, 400, **CLONE))["message"]
        error = await register(http, 400, name="old", description="An old man")
        assert error["param"] == "description"


async def test_of_requests_that_race_each_name_is_won_once(http):
    async def attempt(name):
        async with http.post("/v1/voices", json=CLONE | {"name": name}) as response:
            return response.status

    names = [f"v{n}" for n in range(6)]
    assert sorted(await asyncio.gather(*map(attempt, names * 2))) == [201] * 6 + [409] * 6
    assert sorted((await get(http, "/v1/voices"))["voices"][2:]) == names


async def test_a_pinned_seed_outlasts_the_server_until_it_is_cleared(backend):
    async def pin(status=200, **body):
        return await send(http, "POST", "/voice-seed", status, json=body)

    async with tone_server(backend) as http:
        assert await pin(voice="440", seed=2**63 - 1) == {"voice": "440", "seed": 2**63 - 1}
        await pin(voice="An old man", seed=3)
        assert (await pin(400, voice="nobody", seed=1))["param"] == "voice"
        assert "from 0 to" in (await pin(400, voice="440", seed=-1))["message"]
        assert (await pin(400, voice="440"))["param"] == "seed"
    async with tone_server(backend) as http:
        await heard(http, "440")
        await heard(http, "An old man")
        await pin(voice="440", seed=None)
        await heard(http, "440")
    asked = [job for job in backend.started if job.piece.text == "Hello there."]
    assert [job.sampling.seed for job in asked] == [2**63 - 1, 3, None]


async def test_every_change_needs_the_key():
    async with tone_server(api_key=("key",)) as http:
        await send(http, "POST", "/voice-seed", 401, json={"voice": "440", "seed": 1})
        await send(http, "DELETE", "/v1/voices/ada", 401)
        await register(http, 401, name="calm", base="440")


async def test_a_folder_that_cannot_be_written_is_the_servers_fault(tmp_path):
    (tmp_path / "file").touch()
    async with tone_server(data_dir=str(tmp_path / "file")) as http:
        error = await register(http, 500, name="calm", base="440")
        assert error["code"] == "storage_failed" and "--data-dir" in error["message"]
        assert (await get(http, "/v1/voices"))["voices"] == ["440", "1000"]
