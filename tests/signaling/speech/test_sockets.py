import asyncio
import base64
import struct
from unittest.mock import patch

import numpy as np
import pytest
from aiohttp import WSMsgType

from signaling.speech import sockets
from signaling.speech.dialects import stream
from signaling.speech.synthesis import Synthesis
from tests.support.audio import pitch
from tests.support.doubles import until
from tests.support.servers import tone_server
from tests.support.speech import (
    ENDLESS,
    THREE,
    ScriptedBackend,
    goes_idle,
    pcm_of,
    reaches,
    samples,
)


@pytest.fixture
async def socket(http):
    async with http.ws_connect("/v1/audio/stream") as socket:
        yield socket


@pytest.fixture
async def maya(http):
    async with http.ws_connect("/v1/tts/stream") as socket:
        metadata = await socket.receive_json()
        assert (metadata["type"], metadata["sample_rate"]) == ("metadata", 24000)
        yield socket


async def answer(socket):
    """One request's audio, and the message that ends it."""
    audio, announced = [], False
    while True:
        message = await socket.receive(20)
        if message.type is WSMsgType.BINARY:
            assert announced
            audio.append(message.data)
        elif "ttfb_ms" in (fields := message.json()):
            assert not announced
            announced = True
        else:
            assert announced or fields.get("status") != "done"
            return samples(b"".join(audio)), fields


async def test_requests_on_one_socket_are_answered_in_turn(http, socket):
    await socket.send_json({"text": THREE, "request_id": "first"})
    await socket.send_json({"text": "Hi", "speed": 9, "request_id": "bad"})
    await socket.send_str("not JSON")
    await socket.send_json({"voice": "440"})
    await socket.send_json({"text": "..."})
    await socket.send_json({"text": "It breaks"})
    await socket.send_json({"text": "Again", "voice": "1000"})
    first, bad, garbled, textless, silent, broken, again = [await answer(socket) for _ in range(7)]
    assert np.array_equal(first[0], await pcm_of(http, THREE))
    assert first[1] == {"status": "done", "request_id": "first", "warnings": []}
    assert (bad[1]["param"], bad[1]["request_id"]) == ("speed", "bad")
    assert "JSON" in garbled[1]["error"] and textless[1]["param"] == "text"
    assert not len(silent[0]) and silent[1]["status"] == "done"
    assert broken[1]["code"] == "synthesis_failed" and "status" not in broken[1]
    assert pitch(again[0]) == pytest.approx(1000, abs=5) and again[1]["status"] == "done"


async def test_more_requests_than_may_wait_are_all_answered(socket):
    for number in range(100):
        await socket.send_json({"text": "Hi", "request_id": f"r{number}"})
    assert [(await answer(socket))[1]["request_id"] for _ in range(100)] == [
        f"r{number}" for number in range(100)
    ]


async def test_piecemeal_text_is_spoken_as_it_comes(socket, backend):
    await socket.send_json({"text": "Sure thi", "more": True, "voice": "1000"})
    await socket.send_json({"text": "ng. And so", "more": True})
    await until(lambda: len(backend.started) == 1)
    await socket.send_json({"flush": True})
    await until(lambda: len(backend.started) == 2)
    await socket.send_json({"text": " on"})
    pcm, last = await answer(socket)
    assert [job.piece.text.strip() for job in backend.started] == ["Sure thing.", "And so", "on"]
    assert last["status"] == "done" and pitch(pcm) == pytest.approx(1000, abs=2)


@pytest.mark.parametrize(
    "start",
    [
        [{"text": "Lost", "voice": "nobody", "more": True}],
        [{"text": "Lost", "more": True}, {"text": 5, "more": True}],
        [{"text": "Lost", "more": True}, {"text": "t" * 99_999, "more": True}],
    ],
)
async def test_the_rest_of_a_refused_text_is_not_spoken(socket, backend, start):
    for message in (*start, {"text": " and", "more": True}, {"text": " gone"}, {"text": "Next"}):
        await socket.send_json(message)
    assert (await answer(socket))[1]["code"] == "invalid_request"
    assert (await answer(socket))[1]["status"] == "done"
    assert backend.started[-1].piece.text == "Next"
    assert not any("gone" in job.piece.text for job in backend.started)


async def test_text_that_stops_coming_is_spoken_as_far_as_it_came(socket, monkeypatch):
    monkeypatch.setattr(stream, "TEXT_TIMEOUT_S", 0.05)
    await socket.send_json({"text": "And then", "more": True})
    pcm, last = await answer(socket)
    assert len(pcm) and last["warnings"] == ["text_timeout"]


async def test_a_cancel_stops_what_is_spoken_and_what_waits(http, socket, backend):
    await socket.send_json({"type": "cancel"})  # with nothing to stop, it gets no reply
    await socket.send_json({"text": ENDLESS, "request_id": "it"})
    await socket.send_json({"text": "Unfinished", "more": True})
    await reaches(http, "it", "streaming")
    await socket.send_json({"type": "cancel"})
    await socket.send_json({"text": "Next one", "voice": "1000"})
    answers = [await answer(socket) for _ in range(3)]
    assert [last["status"] for _, last in answers] == ["cancelled", "cancelled", "done"]
    assert np.array_equal(answers[2][0], await pcm_of(http, "Next one", voice="1000"))
    await goes_idle(http, backend)


async def test_one_waiting_request_can_be_cancelled_or_time_out(http, socket, backend):
    backend.gate.clear()
    for id, extra in {"a": {}, "b": {}, "c": {}, "d": {"timeout_sec": 0.01}}.items():
        await socket.send_json({"text": "Hi", "request_id": id} | extra)
    await socket.send_json({"type": "cancel", "request_id": "b"})
    await reaches(http, "b", "cancelled")
    await http.delete("/v1/requests/c")
    await reaches(http, "d", "cancelled")
    backend.gate.set()
    ends = [(await answer(socket))[1] for _ in range(4)]
    assert [end.get("status") for end in ends] == ["done", "cancelled", "cancelled", None]
    assert ends[3]["code"] == "deadline_exceeded" and len(backend.started) == 1


@pytest.mark.parametrize("path", ["/v1/audio/stream", "/v1/tts/stream"])
async def test_closing_a_socket_cancels_its_requests(http, backend, path):
    async with http.ws_connect(path) as socket:
        for id in "ab":
            message = {"type": "speak", "text": ENDLESS, "context_id": id, "request_id": id}
            await socket.send_json(message)
        await reaches(http, "a", "streaming")
    for id in "ab":
        assert (await reaches(http, id, "cancelled"))["reason"] == "disconnected"
    await goes_idle(http, backend)


async def test_a_socket_is_closed_once_it_is_idle(http, backend, monkeypatch):
    monkeypatch.setattr(sockets, "IDLE_S", 1)
    async with http.ws_connect("/v1/audio/stream") as socket:
        backend.gate.clear()
        await socket.send_json({"text": "Hi"})
        with pytest.raises(TimeoutError):
            await socket.receive(1.3)
        backend.gate.set()
        assert (await answer(socket))[1]["status"] == "done"
        assert (await socket.receive(20)).extra == "idle for too long"


async def contexts(maya, count):
    """The audio and the last message of each context, once this many have ended."""
    audio, ends = {}, {}
    while len(ends) < count:
        message = await maya.receive(20)
        if message.type is WSMsgType.BINARY:
            (length,) = struct.unpack_from("<I", message.data)
            id, pcm = message.data[4 : 4 + length].decode(), message.data[4 + length :]
        else:
            fields = message.json()
            id, pcm = fields["context_id"], base64.b64decode(fields.get("audio", ""))
        assert id not in ends
        audio.setdefault(id, bytearray()).extend(pcm)
        if not pcm:
            ends[id] = fields
    return {id: samples(pcm) for id, pcm in audio.items()}, ends


def speak(id, text=THREE, **fields):
    return {"type": "speak", "context_id": id, "text": text, **fields}


async def test_mayas_contexts_speak_side_by_side(http, maya):
    await maya.send_json(speak("one", voice="plain", language="auto"))
    await maya.send_json(speak("दो", voice="1000", binary=True))
    await maya.send_json(speak("short", max_frames=3))
    await maya.send_json(speak("broken", "It breaks"))
    audio, ends = await contexts(maya, 4)
    assert np.array_equal(audio["one"], await pcm_of(http, THREE))
    assert np.array_equal(audio["दो"], await pcm_of(http, THREE, voice="1000"))
    assert (ends["one"]["reason"], ends["one"]["audio_s"]) == ("aeos", len(audio["one"]) / 24000)
    assert ends["one"]["ttfa_ms"] > 0
    assert (len(audio["short"]), ends["short"]["frames"]) == (3 * 1920, 3)
    assert ends["short"]["reason"] == "max_frames"
    assert (ends["broken"]["type"], ends["broken"]["code"]) == ("error", "internal")


async def test_maya_cancels_one_context_and_frees_its_id_at_once(http, maya, backend):
    backend.gate.clear()
    for message in (speak("a"), speak("b"), {"type": "cancel", "context_id": "a"}, speak("a")):
        await maya.send_json(message)
    cancelled = (await contexts(maya, 1))[1]["a"]
    assert (cancelled["reason"], cancelled["frames"]) == ("cancelled", 0)
    backend.gate.set()
    assert [end["reason"] for end in (await contexts(maya, 2))[1].values()] == ["aeos"] * 2
    await maya.send_json({"type": "cancel", "context_id": "a"})
    await maya.send_json({"type": "ping"})
    assert await maya.receive_json() == {"type": "pong"}


async def test_maya_refuses_in_its_own_words(maya, backend):
    async def refusal(message):
        await maya.send_json(message)
        error = await maya.receive_json()
        assert error["type"] == "error" and error["error"]
        return error["context_id"], error["code"]

    assert await refusal([]) == (None, "invalid_request")
    assert await refusal(speak(None)) == (None, "invalid_request")
    assert await refusal(speak(7)) == (None, "invalid_request")
    assert await refusal({"type": "sing", "context_id": "a"}) == ("a", "invalid_request")
    assert await refusal(speak("a", "")) == ("a", "invalid_request")
    backend.gate.clear()
    for id in "abcd":
        await maya.send_json(speak(id))
    assert await refusal(speak("a")) == ("a", "invalid_request")
    with patch("tts_engine.engine.waiting_line.MAX_WAITING", 0):
        assert await refusal(speak("e")) == ("e", "overloaded")


async def test_maya_takes_eight_contexts():
    backend = ScriptedBackend(slots=9)
    async with tone_server(backend) as http, http.ws_connect("/v1/tts/stream") as maya:
        assert (await maya.receive_json())["max_contexts"] == 8
        backend.gate.clear()
        for id in "123456789":
            await maya.send_json(speak(id))
        refusal = await maya.receive_json()
        backend.gate.set()
    assert (refusal["context_id"], refusal["code"]) == ("9", "too_many_contexts")


async def test_maya_tells_a_client_that_did_not_read_in_time(http, maya, backend, monkeypatch):
    monkeypatch.setattr(Synthesis, "timeout", lambda _: asyncio.timeout(0.2))
    await maya.send_json(speak("a", ENDLESS, request_id="it"))
    assert (await reaches(http, "it", "cancelled"))["reason"] == "slow_reader"
    await goes_idle(http, backend)
    assert (await contexts(maya, 1))[1]["a"]["code"] == "slow_consumer"


async def test_an_emoji_may_be_split_between_two_messages(socket, backend):
    await socket.send_json({"text": "Good \ud83d", "more": True})
    await socket.send_json({"text": "\ude00 day"})
    assert (await answer(socket))[1]["status"] == "done"
    assert [job.piece.text.split() for job in backend.started] == [["Good", "day"]]
