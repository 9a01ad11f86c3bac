"""The server here is scripted. OpenAI's SDK checks the form of every event, in both directions."""

import asyncio
import base64
from types import SimpleNamespace

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from openai.types.realtime import RealtimeClientEvent, RealtimeServerEvent
from pydantic import TypeAdapter

from sayline.app.agent_models import remote_transcriber
from sayline.settings.options import Settings
from sayline_core.errors import ModelError
from sayline_core.tasks import Tasks
from stt_engine.interface import Hints, TranscriptionError
from tests.support.audio import pitch, sounds, tone
from tests.support.pitches import rigged

TRANSCRIPTION = "conversation.item.input_audio_transcription."
CLIENT_EVENT, SERVER_EVENT = TypeAdapter(RealtimeClientEvent), TypeAdapter(RealtimeServerEvent)


def pitches(audio):
    pcm = np.frombuffer(audio, np.int16)
    parts = [pcm[round(a * 24000) : round(b * 24000)] for a, b in sounds(pcm, rate=24000)]
    return [str(round(pitch(part, 24000), -2)).removesuffix(".0") for part in parts]


@pytest.fixture
async def server():
    """Its words are the pitches that it hears. Each commit takes the next of `faults`, if any."""
    state = SimpleNamespace(requests=[], sessions=[], faults=[], open=0)

    async def converse(socket):
        async def send(type, **fields):
            event = {"type": type, "event_id": "e", "item_id": f"item{commits}", **fields}
            SERVER_EVENT.validate_python(event)
            await socket.send_json(event)

        audio, commits, has_written = b"", 0, False
        async for message in socket:
            sent = message.json()
            event = CLIENT_EVENT.validate_python(sent)
            assert event.model_dump(exclude_unset=True) == sent
            if event.type == "session.update":
                assert not event.session.audio.input.transcription.model_extra
                state.sessions.append(sent["session"]["audio"]["input"])
            elif event.type == "input_audio_buffer.append":
                audio += base64.b64decode(event.audio)
                if len(audio) > 24000 and not has_written and pitches(audio):
                    has_written = True
                    await send(TRANSCRIPTION + "delta", delta=pitches(audio)[0])
            elif (fault := state.faults and state.faults.pop(0)) == "drop":
                return
            elif fault or len(audio) < 4800:
                await send(TRANSCRIPTION + "failed", content_index=0, error={"message": "no luck"})
            else:
                await send("input_audio_buffer.committed")
                result = {"transcript": " ".join(pitches(audio)), "content_index": 0}
                usage = {"type": "duration", "seconds": 1}
                await send(TRANSCRIPTION + "completed", usage=usage, **result)
                audio, commits, has_written = b"", commits + 1, False

    async def handle(request):
        state.requests.append(request.path_qs)
        if request.headers["Authorization"] != "Bearer sesame":
            return web.Response(status=401)
        await (socket := web.WebSocketResponse()).prepare(request)
        state.open += 1
        try:
            await converse(socket)
        finally:
            state.open -= 1
        return socket

    app = web.Application()
    app.router.add_get("/v1/realtime", handle)
    async with TestServer(app) as running:
        state.url = f"ws://127.0.0.1:{running.port}"
        yield state


@pytest.fixture
async def remote(server):
    transcriber = remote_transcriber(Settings(stt_url=server.url, stt_key="sesame"))
    yield transcriber
    await transcriber.close()


@pytest.fixture
async def tasks():
    bugs = []
    yield (tasks := Tasks(bugs.append))
    await tasks.close()
    assert not bugs


def word(hz, seconds=0.6):
    return tone(seconds, 16000, hz=hz)


async def settle():
    """Lets the sockets catch up, while the call's clock stands still."""
    for _ in range(500):
        await asyncio.sleep(0)


async def test_a_call_has_partial_words_while_it_talks_and_the_whole_turn_after(server, remote):
    async with rigged(remote) as rig:
        rig.tell("configure", transcripts=True, word_events=True, end_of_turn_ms=1000)
        rig.tell("configure", language="de-CH", vocabulary=["Rösti"])
        await rig.feed(word(2600, 1))
        await settle()
        assert [event["text"] for event in rig.of("caller.partial")] == ["2600"]
        await rig.run(0.4)
        await rig.feed(word(2800))
        await rig.run(1.2)
        await settle()
        assert not server.open
        assert [event["text"] for event in rig.of("caller.transcript")] == ["2600 2800"]
    assert server.requests == ["/v1/realtime?intent=transcription"]
    transcription = {"model": "gpt-live-transcribe", "languages": ["de"], "keywords": ["Rösti"]}
    form = {"type": "audio/pcm", "rate": 24000}
    assert server.sessions == [
        {"format": form, "transcription": transcription, "turn_detection": None}
    ]


async def test_a_lost_connection_loses_no_word_and_repeats_none(server, remote, tasks):
    server.faults = [None, "drop"]
    stream = remote.stream(Hints(), tasks, lambda _: None)
    stream.add(word(400))
    assert (await stream.transcript(stream.flush())).text == " 400"
    stream.add(word(500, 0.06))
    mark = stream.flush()
    stream.add(word(600))
    last = stream.flush()
    stream.close()
    assert (await stream.transcript(last)).text == " 400 500 600"
    assert (await stream.transcript(mark)).text == " 400 500"
    assert len(server.requests) == 2


@pytest.mark.parametrize(("faults", "said"), [(["fail"], "no luck"), (["drop"] * 2, "was lost")])
async def test_a_failure_is_reported_and_the_next_turn_works(server, remote, tasks, faults, said):
    server.faults = faults
    stream = remote.stream(Hints(), tasks, lambda _: None)
    stream.add(word(400))
    with pytest.raises(TranscriptionError, match=said):
        await asyncio.wait_for(stream.transcript(stream.flush()), 10)
    assert await remote.transcribe(word(500, 3)) == "500"


async def test_keywords_lose_the_characters_that_the_server_refuses(server, remote, tasks):
    stream = remote.stream(Hints(vocabulary=["<Acme>", "two\r\nlines", ">"]), tasks, lambda _: None)
    stream.add(word(400))
    await stream.transcript(stream.flush())
    assert server.sessions[0]["transcription"]["keywords"] == ["Acme", "two lines"]


async def test_other_models_get_a_language_and_a_prompt(server, remote):
    remote.model = "whisper-1"
    assert (await remote.read(word(400), "pt-BR", "Before.")).text == " 400"
    wanted = {"model": "whisper-1", "language": "pt", "prompt": "Before."}
    assert server.sessions[0]["transcription"] == wanted


async def test_a_wrong_key_is_found_at_the_start(server, remote):
    await remote.try_out(None)
    wrong = remote_transcriber(Settings(stt_url=server.url, stt_key="barley"))
    with pytest.raises(ModelError, match=r"refused access.*--stt-key"):
        await wrong.try_out(None)
    await wrong.close()
