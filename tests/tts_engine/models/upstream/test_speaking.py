"""What is sent for an utterance, and how it ends when the server fails, fills up or goes away."""

import asyncio

import pytest
from aiohttp import web

from sayline_core.errors import EngineError, InvalidRequest, Overloaded, Unavailable
from tests.support import speech_servers as doubles
from tests.support.audio import tone
from tests.support.contract import FIRST, SECOND, idle, seconds
from tests.support.doubles import until
from tests.support.speaking import speak_whole
from tests.support.speech_servers import connected, engine_for, read_wav, refusal, wav_header
from tts_engine.interface import Chunk, Notice, Reference, Sampling, SpeechRequest
from tts_engine.models.upstream import server as upstream

PLAIN = SpeechRequest()
RECORDING = tone(1)


@pytest.fixture
async def server():
    async with doubles.Maya3().serving() as server:
        yield server


@pytest.fixture
async def engine(server):
    async with engine_for(server) as engine:
        yield engine


async def outcome(engine, text, request=PLAIN):
    """All that an utterance gives, with its error last if it has one."""
    items, samples = [], 0
    try:
        async with engine.speak(request) as utterance:
            utterance.add_text(text)
            utterance.end_text()
            async for item in utterance:
                items.append(item)
                samples += len(item.pcm) if isinstance(item, Chunk) else 0
                utterance.report_played(samples)
    except EngineError as error:
        items.append(error)
    return items


def audio(items):
    """Without the pauses between pieces."""
    parts = [item.pcm for item in items if isinstance(item, Chunk)]
    return b"".join(pcm.tobytes() for pcm in parts if pcm.any() or len(pcm) < 100)


def answering(*args, **fields):
    async def reply(_):
        return refusal(*args, **fields)

    return reply


def sending(body, content_type="audio/pcm", **headers):
    async def reply(_):
        return web.Response(body=body, headers={"Content-Type": content_type, **headers})

    return reply


async def as_usual(_):
    pass


async def dropping(request):
    request.transport.close()
    return web.Response()


async def stalling(_):
    await asyncio.sleep(60)


def cloned(transcript="Words.", language=None):
    async def load():
        return RECORDING

    return SpeechRequest(reference=Reference("ab" * 32, transcript, load, language))


FULL = answering(503, "server overloaded", code="overloaded")
SAMPLING = {"temperature": 2.0, "top_p": 0.5, "repetition_penalty": 1.2, "seed": 2**40 + 5}
EVERYTHING = SpeechRequest(
    sampling=Sampling(**SAMPLING, top_k=0, max_tokens=2000), language="en-GB", first_chunk_frames=4
)


@pytest.mark.parametrize(
    ("double", "added"),
    [
        (doubles.OpenAi, {}),
        (doubles.FasterQwen, SAMPLING),
        (doubles.Kokoro, {"lang_code": "b"}),
        (
            doubles.SglangOmni,
            SAMPLING
            | {"top_k": -1, "max_new_tokens": 2000, "language": "English"}
            | {"initial_codec_chunk_frames": 4},
        ),
        (
            doubles.Maya3,
            SAMPLING | {"temperature": 1.5, "top_k": 2048, "max_frames": 1500, "language": "en"},
        ),
        (doubles.GptSovits, SAMPLING | {"top_k": 1025, "seed": 5, "text_lang": "en"}),
    ],
)
async def test_settings_go_by_the_names_and_ranges_that_the_server_has(double, added):
    async with double().serving() as server, engine_for(server) as engine:
        for request in (PLAIN, EVERYTHING):
            await speak_whole(engine, request, FIRST)
    assert server.bodies[1] == server.bodies[0] | added


@pytest.mark.parametrize("sampling", [Sampling(temperature=0), Sampling(top_p=0, top_k=9)])
async def test_greedy_is_asked_for_as_a_top_k_of_one(server, engine, sampling):
    for request in (PLAIN, SpeechRequest(sampling=sampling)):
        await speak_whole(engine, request, FIRST)
    assert server.bodies[1] == server.bodies[0] | {"top_k": 1}


@pytest.mark.parametrize(("double", "kept"), [(doubles.Maya3, True), (doubles.Kokoro, False)])
async def test_tags_go_only_to_a_server_that_may_know_them(double, kept):
    async with double().serving() as server, engine_for(server) as engine:
        await speak_whole(engine, PLAIN, "That is <laugh> funny.")
    assert ("laugh" in server.bodies[0]["input"]) == kept


async def test_pieces_and_utterances_share_one_connection(server, engine):
    for _ in range(2):
        await speak_whole(engine, PLAIN, FIRST + SECOND)
    assert [body["input"] for body in server.bodies] == [FIRST, SECOND.strip()] * 2
    assert len(set(server.ports)) == 1


async def test_audio_is_given_as_it_comes_and_leaving_hangs_up(server, engine):
    server.gate.clear()
    async with engine.speak(PLAIN) as utterance:
        utterance.add_text(SECOND)
        utterance.end_text()
        chunk = await anext(aiter(utterance))
        assert len(chunk.pcm) and chunk.span[1] < 5 and server.speaking == 1
    await until(lambda: server.hung_up == 1)
    await idle(engine)


async def test_spans_follow_the_true_length_once_it_is_known(server, engine):
    server.replies = [sending(tone(12).tobytes())]  # five times as long as is usual
    text = SECOND.strip()
    async with engine.speak(PLAIN) as utterance:
        utterance.add_text(text)
        utterance.end_text()
        samples, reached = 0, {}
        async for chunk in utterance:
            if not samples:
                await until(lambda: all(work.ended for work in engine._backend._work.values()))
            utterance.report_played(samples := samples + len(chunk.pcm))
            reached[samples / 24000] = chunk.span[1]
    late = {at_s: chars for at_s, chars in reached.items() if at_s > 6}
    assert late and all(abs(chars - len(text) * at_s / 12) <= 2 for at_s, chars in late.items())


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (answering(400, "too long", param="input"), InvalidRequest, "400 (too long)"),
        (answering(401, "no"), Unavailable, "refused access"),
        (answering(404, "no such route"), Unavailable, "404"),
        (answering(404, "no such voice", param="voice"), InvalidRequest, "no such voice"),
        (answering(429, "slow down"), Overloaded, "slow down"),
        (answering(429, "pay up", code="insufficient_quota"), Unavailable, "pay up"),
        (answering(500, "oops"), EngineError, "oops"),
        (answering(502, "bad gateway"), Unavailable, "502"),
        (answering(503, "model is loading", code="unavailable"), Unavailable, "loading"),
        (answering(503, "The request queue is full."), Overloaded, "full"),
        (FULL, Overloaded, "overloaded"),
        (sending(b""), EngineError, "sent no audio for 'Of course.'"),
        (sending(b"<html>Log in</html>", "text/html"), EngineError, "(text/html) is not WAV"),
        (sending(bytes(99), **{"X-Sample-Rate": "fast"}), EngineError, "garble"),
        (sending(wav_header(24000, 9600) + bytes(4800)), Unavailable, "broke off"),
    ],
)
async def test_a_refusal_ends_one_utterance_and_is_not_retried(server, engine, reply, kind, words):
    server.replies = [reply]
    error = (await outcome(engine, FIRST))[-1]
    assert (error.code, len(server.bodies)) == (kind.code, 1)
    assert words in str(error) and "127.0.0.1" not in str(error)
    assert audio(await outcome(engine, FIRST)) == server.speech(FIRST)


async def test_a_field_that_the_server_refuses_is_named(engine):
    (*_, error) = await outcome(engine, FIRST, SpeechRequest(language="fi"))
    assert (type(error), error.param) == (InvalidRequest, "language")


async def test_a_tag_alone_may_make_no_sound(server, engine):
    server.replies = [sending(b"")]
    assert not audio(await speak_whole(engine, PLAIN, "[laughs]"))
    assert len(server.bodies) == 1


async def test_the_format_of_bare_samples_is_read_from_the_content_type(server, engine):
    server.replies = [
        sending(tone(1, 16000).repeat(2).tobytes(), "audio/pcm;rate=16000;channels=2")
    ]
    chunks = await speak_whole(engine, PLAIN, FIRST)
    assert (audio(chunks), seconds(chunks)) == (tone(1, 16000).tobytes(), pytest.approx(1))


@pytest.mark.parametrize(("mishap", "words"), [(dropping, "was lost"), (stalling, "stalled")])
async def test_a_stream_that_fails_is_not_begun_again(server, engine, monkeypatch, mishap, words):
    monkeypatch.setattr(upstream, "_STALL_S", 0.3 if mishap is stalling else 10)
    server.mishap_at, server.mishap = 9600, mishap
    *chunks, error = await outcome(engine, SECOND + SECOND)
    assert isinstance(error, Unavailable) and words in str(error)
    assert server.speech(SECOND).startswith(audio(chunks)) and chunks[-1].span[1] < 10
    assert len(server.bodies) == 1
    await until(lambda: not server.speaking)


async def test_a_server_that_never_answers_is_given_up_on(server, engine, monkeypatch):
    monkeypatch.setattr(upstream, "_FIRST_AUDIO_S", 0.1)
    server.replies = [stalling]
    with pytest.raises(Unavailable, match="did not answer in time"):
        await speak_whole(engine, PLAIN, FIRST)


async def test_a_connection_that_closes_unanswered_is_replaced_once(server, engine):
    server.replies = [dropping]
    assert audio(await outcome(engine, FIRST)) == server.speech(FIRST)
    server.replies = [dropping] * 3
    assert isinstance((await outcome(engine, FIRST))[-1], Unavailable)
    assert len(server.replies) == 1


async def test_a_reply_without_end_is_cut_off(server, engine):
    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        try:
            while True:
                await response.write(bytes(48000))
                await asyncio.sleep(0)
        except ConnectionError:
            return response

    server.replies = [endless]
    *chunks, notice = await outcome(engine, FIRST)
    assert isinstance(notice, Notice) and notice.code == "length_guard"
    assert 10 < seconds(chunks) < 30


async def test_a_later_piece_waits_briefly_for_room_while_newcomers_are_kept_out(
    server, engine, monkeypatch
):
    monkeypatch.setattr(upstream, "_TIMEOUT_S", 20)
    server.replies = [as_usual, *[FULL] * 1000]
    speaking = asyncio.create_task(outcome(engine, FIRST + SECOND))
    await until(lambda: len(server.bodies) > 2)
    with pytest.raises(Overloaded, match="cannot keep up"):
        await engine.speak(PLAIN, wait=False).__aenter__()
    server.replies = []
    assert audio(await speaking) == server.speech(FIRST) + server.speech(SECOND.strip())

    monkeypatch.setattr(upstream, "_TIMEOUT_S", 0.15)
    server.replies = [as_usual, *[FULL] * 1000]
    *chunks, error = await outcome(engine, FIRST + SECOND)
    assert (audio(chunks), type(error)) == (server.speech(FIRST), Overloaded)


async def test_a_newcomer_waits_when_it_is_our_own_request_that_fills_the_server(
    server, engine, monkeypatch
):
    monkeypatch.setattr(upstream, "_TIMEOUT_S", 20)
    server.slots = 1
    server.gate.clear()
    both = asyncio.gather(outcome(engine, FIRST), outcome(engine, FIRST))
    await until(lambda: server.turned_away > 1)
    server.gate.set()
    assert [audio(items) for items in await both] == [server.speech(FIRST)] * 2


async def test_a_file_is_made_side_by_side_even_by_a_server_with_few_slots(
    server, engine, monkeypatch
):
    monkeypatch.setattr(upstream, "_TIMEOUT_S", 20)
    sentences = [f"This is {word}." for word in ("one", "two", "three", "four")]
    server.slots = 2
    server.gate.clear()
    making = asyncio.create_task(
        outcome(engine, " ".join(sentences), SpeechRequest(delivery="file"))
    )
    await until(lambda: server.turned_away)
    assert server.speaking == 2
    server.gate.set()
    assert audio(await making) == b"".join(map(server.speech, sentences))


async def test_a_call_finds_only_two_pieces_of_a_file_in_the_servers_queue(server, engine):
    server.replies = [stalling] * 2
    async with engine.speak(SpeechRequest(delivery="file")) as file:
        file.add_text(SECOND * 20)
        file.end_text()
        await until(lambda: len(server.bodies) > 1)
        assert audio(await outcome(engine, FIRST)) == server.speech(FIRST)
    assert len(server.bodies) == 3


async def test_gpt_sovits_is_asked_for_one_piece_at_a_time():
    async with doubles.GptSovits(slots=1).serving() as server, engine_for(server) as engine:
        server.gate.clear()
        both = asyncio.gather(outcome(engine, FIRST), outcome(engine, FIRST))
        await until(lambda: server.speaking)
        await asyncio.sleep(0.1)
        server.gate.set()
        assert [audio(items) for items in await both] == [server.speech(FIRST)] * 2
        assert not server.turned_away


@pytest.mark.parametrize("mode", ["0", "2"])
async def test_the_silence_that_gpt_sovits_sends_for_a_failure_is_an_error(mode):
    async with doubles.GptSovits().serving() as server:
        voices = {name: fields | {"streaming_mode": mode} for name, fields in server.given_voices}
        async with engine_for(server, voices=voices) as engine:
            server.failing = True
            *chunks, error = await outcome(engine, FIRST)
    assert (audio(chunks), type(error)) == (b"", EngineError)
    assert "sent silence" in str(error)


async def test_it_outlives_a_restart_even_with_another_sample_rate():
    first, second = doubles.GptSovits(), doubles.GptSovits()
    second.rate = 48000
    await (serving := first.serving()).__aenter__()
    async with engine_for(first) as engine:
        await serving.__aexit__(None, None, None)
        with pytest.raises(Unavailable, match="cannot be reached"):
            await speak_whole(engine, PLAIN, FIRST)
        async with second.serving(first.port):
            chunks = await speak_whole(engine, PLAIN, FIRST)
    assert (audio(chunks), chunks[0].sample_rate) == (second.speech(FIRST), 48000)


async def test_closing_hangs_up_on_what_is_being_said(server):
    async with connected(server) as backend:
        server.gate.clear()
        backend.start(upstream.greeting("plain"))
        await until(lambda: server.speaking)
    await until(lambda: server.hung_up == 1)


async def test_a_recording_is_registered_again_when_forgotten_and_taken_back(server, monkeypatch):
    monkeypatch.setattr(upstream, "_TIDY_UP_S", 20)
    async with engine_for(server) as engine:
        for _ in range(2):
            assert audio(await outcome(engine, FIRST, cloned())) == server.speech(FIRST)
            given = server.voices.pop(name := server.bodies[-1]["voice"])  # as by a restart
            assert read_wav(given["ref_audio_b64"]) == (24000, RECORDING.tobytes())
        async with engine_for(server) as other:  # which finds the voice there already
            for each in (engine, other):
                assert await speak_whole(each, cloned(), FIRST)
        await until(lambda: name not in server.voices)
        assert await speak_whole(engine, cloned(), FIRST)
    await until(lambda: list(server.voices) == ["plain", "Asha"])


@pytest.mark.parametrize(
    ("transcript", "language", "mode", "lang"),
    [
        ("Words.", None, "icl_spk", "en"),
        ("नमस्ते", "hi-IN", "icl_spk", "hi"),
        ("नमस्ते", None, "spk", None),
        ("", "hi", "spk", "hi"),
    ],
)
async def test_maya3_clones_with_what_is_known(server, engine, transcript, language, mode, lang):
    await speak_whole(engine, cloned(transcript, language), "")
    *_, given = server.voices.values()
    assert (given["mode"], given.get("lang")) == (mode, lang)


async def test_sglang_omni_gets_the_recording_with_each_piece_or_says_that_it_cannot():
    async with doubles.SglangOmni().serving() as server, engine_for(server) as engine:
        server.takes_references = False
        with pytest.raises(InvalidRequest, match="not supported by this model"):
            await speak_whole(engine, cloned(), "")
        server.takes_references = True
        await speak_whole(engine, cloned(), FIRST + SECOND)
    for body in server.bodies[-2:]:
        encoded = body["ref_audio"].removeprefix("data:audio/wav;base64,")
        assert (read_wav(encoded), body["ref_text"]) == ((24000, RECORDING.tobytes()), "Words.")


@pytest.mark.parametrize("double", [doubles.OpenAi, doubles.GptSovits])
async def test_the_others_say_that_they_cannot_clone(double):
    async with double().serving() as server, engine_for(server) as engine:
        with pytest.raises(InvalidRequest, match="no engine that can clone"):
            await speak_whole(engine, cloned(), FIRST)
