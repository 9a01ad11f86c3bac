import asyncio
import io
import json
import traceback
import wave
from types import SimpleNamespace

import numpy as np
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from sayline.app.agent_models import running_agent_models
from sayline.cli.doctor.models import listening
from sayline.settings.options import Settings
from sayline_core.errors import ModelError
from sayline_core.logs.setup import JsonLines
from stt_engine.interface import Busy, Refused, Transcription, TranscriptionError
from stt_engine.remote import MAX_SENT_FOR_FILES, RemoteTranscriber
from tests.support.audio import noise, tone
from tests.support.doubles import until

# A request, and its retries.
TRIES = 3


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("sayline_core.model_server._RETRY_DELAYS_S", (0,) * (TRIES - 1))


@pytest.fixture
async def server():
    """Keeps what it is sent. It gives the `replies` that it is handed, and then a transcript."""
    state = SimpleNamespace(requests=[], replies=[], hung_up=0)

    async def handle(request):
        form = dict(await request.post())
        file = form.pop("file")
        with file.file:
            upload = file.filename, file.file.read(), file.content_type
        key = request.headers.get("Authorization")
        state.requests.append(
            SimpleNamespace(path=request.path_qs, key=key, form=form, file=upload)
        )
        reply = state.replies.pop(0) if state.replies else web.json_response({"text": " Yeah. "})
        if reply == "drop":
            request.transport.close()
        if reply in ("drop", "hang"):
            try:
                await asyncio.Event().wait()
            finally:
                state.hung_up += 1
        return reply

    app = web.Application()
    app.add_routes([web.post("/{path:.*}", handle)])
    async with TestServer(app) as running:
        state.url = f"http://127.0.0.1:{running.port}"
        yield state


@pytest.fixture
async def remote(server):
    transcriber = RemoteTranscriber(server.url, "sesame", "large")
    yield transcriber
    await transcriber.close()


def refusal(status, **error):
    return web.json_response({"error": error}, status=status)


async def test_asks_as_openais_own_client_does(server, remote):
    pcm = tone(0.1, 16000)
    assert await remote.transcribe(pcm, "pt-BR") == "Yeah."
    [ours] = server.requests
    with wave.open(io.BytesIO(ours.file[1])) as sent:
        assert sent.getparams()[:4] == (1, 2, 16000, len(pcm))
        assert sent.readframes(len(pcm)) == pcm.tobytes()

    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="sesame") as sdk:
        await sdk.audio.transcriptions.create(
            file=ours.file,
            model="large",
            language="pt",
            response_format="json",
        )
    assert server.requests == [ours, ours]

    assert await remote.read(pcm, "pt", "Sayline") == Transcription(" Yeah.", "pt")
    assert server.requests[-1].form == ours.form | {"prompt": "Sayline"}


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        ("/", "/v1/audio/transcriptions"),
        ("/openai/v1/", "/openai/v1/audio/transcriptions"),
        ("/x/audio/transcriptions?api-version=1", "/x/audio/transcriptions?api-version=1"),
    ],
)
async def test_doctor_tries_the_url_however_much_of_it_is_given(server, given, asked):
    url = server.url.replace("//", "//me:p%40ss@") + given
    assert "whisper-1 answers" in await listening(Settings(stt_url=url), False)
    [request] = server.requests
    assert (request.path, request.key) == (asked, "Basic bWU6cEBzcw==")
    assert request.form == {"model": "whisper-1", "response_format": "json"}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (lambda: refusal(401, message="Incorrect key: ses***me"), "refused access. Check"),
        (lambda: refusal(404, message="no model\nfor sesame"), r"404 \(no model for \*\*\*\)"),
        (lambda: refusal(429, message="Pay up", code="insufficient_quota"), "Pay up"),
        (lambda: web.Response(status=307, headers={"Location": "/else"}), "307"),
        (lambda: web.json_response([1]), "sent no transcript"),
        (lambda: web.json_response({"text": None}), "sent no transcript"),
        (lambda: web.json_response({"text": "x" * 2**22}), "sent no transcript"),
    ],
)
async def test_a_server_that_will_not_do_stops_the_start(server, remote, reply, said):
    server.replies = [reply()]
    with pytest.raises(ModelError, match=said) as error:
        await remote.try_out(None)
    assert len(server.requests) == 1
    assert "sesame" not in "".join(traceback.format_exception(error.value))


async def test_a_gateway_that_keeps_failing_stops_the_start(server, remote):
    server.replies = [web.Response(status=502, text="<h1>Bad Gateway") for _ in range(TRIES)]
    with pytest.raises(ModelError, match=r"502 .*Bad Gateway"):
        await remote.try_out(None)
    assert len(server.requests) == TRIES


async def test_a_server_that_is_loading_is_waited_for(server, remote, monkeypatch, caplog):
    monkeypatch.setattr("sayline_core.model_server._ASK_AGAIN_S", 0)
    server.replies = [refusal(status) for status in (503, 429) for _ in range(TRIES)]
    await remote.try_out(None)
    assert len(server.requests) == 2 * TRIES + 1
    assert not caplog.messages


@pytest.mark.parametrize(
    ("status", "kind", "tries"),
    [(400, Refused, 1), (429, Busy, TRIES), (503, Busy, TRIES), (404, TranscriptionError, 1)],
)
async def test_a_refusal_says_whether_to_ask_again(server, remote, hum, status, kind, tries):
    server.replies = [refusal(status) for _ in range(TRIES)]
    with pytest.raises(TranscriptionError) as raised:
        await remote.transcribe(hum)
    assert (raised.type, len(server.requests)) == (kind, tries)


@pytest.mark.parametrize(
    ("status", "complaint", "logged"),
    [
        (429, "Limit for 'org-7Qx' with sesame", "Limit for 'org-7Qx' with ***"),
        (400, "Bad prompt: Mrs Rhubarb's car", "Bad prompt: [withheld]"),
        (500, "Can't align 'it's 4111' at 3 s", "Can't align [withheld]"),
        (500, 'Cannot encode text="my pin is 12', "Cannot encode text=[withheld]"),
    ],
)
async def test_a_refusal_is_logged_without_keys_or_peoples_words(
    server, remote, hum, caplog, status, complaint, logged
):
    server.replies = [refusal(status, message=complaint) for _ in range(TRIES)]
    with pytest.raises(TranscriptionError):
        await remote.read(hum, None, "Mrs Rhubarb's card")
    [line] = [json.loads(JsonLines(allows_text=False).format(each)) for each in caplog.records]
    assert line["message"] == f"The transcription server answered {status}: {logged}"


async def test_a_dropped_connection_is_tried_again(server, remote, hum):
    server.replies = ["drop"]
    assert await remote.transcribe(hum) == "Yeah."
    server.replies = ["drop"] * TRIES
    with pytest.raises(TranscriptionError, match="was lost"):
        await remote.transcribe(hum)


async def test_cancelling_and_timing_out_hang_up(server, remote, hum, monkeypatch):
    server.replies = ["hang", "hang"]
    request = asyncio.create_task(remote.transcribe(hum))
    await until(lambda: server.requests)
    request.cancel()
    await until(lambda: server.hung_up)
    monkeypatch.setattr("stt_engine.client._TIMEOUT_S", 0)
    with pytest.raises(TranscriptionError, match="did not answer in time"):
        await remote.transcribe(hum)


async def test_near_silence_is_not_sent(server, remote):
    assert await remote.transcribe(noise(2, -60, 16000)) == ""
    assert await remote.read(np.full(16000, 7, np.int16), None, "") == Transcription("")
    assert not server.requests


async def test_a_turn_passes_waiting_files_and_all_get_their_answers(server, remote, hum):
    server.replies = ["hang"] * MAX_SENT_FOR_FILES
    sent = [asyncio.create_task(remote.read(hum, None, "")) for _ in server.replies]
    await until(lambda: not server.replies)
    files = [asyncio.create_task(remote.read(hum, None, "")) for _ in range(30)]
    assert await remote.transcribe(hum) == "Yeah."
    assert len(server.requests) == MAX_SENT_FOR_FILES + 1
    for task in sent:
        task.cancel()
    turns = await asyncio.gather(*(remote.transcribe(hum) for _ in range(100)))
    assert turns == ["Yeah."] * 100
    assert [each.text for each in await asyncio.gather(*files)] == [" Yeah."] * 30


async def test_a_server_that_has_gone_is_not_named():
    async with TestServer(web.Application()) as gone:
        url = f"http://me:sesame@127.0.0.1:{gone.port}"
    async with running_agent_models(Settings(stt_url=url, llm_model="none")) as running:
        with pytest.raises(ModelError, match=r"server cannot be reached\. Check --stt-url"):
            await running.ready()
