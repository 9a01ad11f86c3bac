"""`EngineClient` spreads speech over its workers, and keeps it going when one of them fails."""

import asyncio
import random
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import count, pairwise, takewhile

import numpy as np
import pytest

from media_server.audio.vad import WebRtcVad
from media_server.call.call import Call
from media_server.call.messages import Say
from media_server.turns.listener import ListenerConfig
from sayline_core.errors import Unavailable, WorkerLost
from tests.support.audio import pitch, tone
from tests.support.contract import Contract, idle
from tests.support.doubles import CHAR_S, PAUSE_S, BenchLeg, ToneBackend, until
from tests.support.speaking import speak_whole
from tests.support.workers import client_of, tcp_worker
from tts_engine.client.whole import speak_through
from tts_engine.engine.admission import AudioPace
from tts_engine.interface import Reference, SpeechRequest, Voices

SENTENCES = ["The first is short.", "The second one goes on for a good while longer.", "The end."]
TEXT = " ".join(SENTENCES)
BREATH = 2880


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


def said(backend):
    return [job.piece.text.strip() for job in backend.started]


def sounding_samples(chunks):
    """Without the pauses between pieces."""
    return sum(len(each.pcm) for each in chunks if each.pcm.any())


def check_spans(chunks, text):
    assert all(a.span[0] <= a.span[1] == b.span[0] for a, b in pairwise(chunks))
    assert (chunks[0].span[0], chunks[-1].span[1]) == (0, len(text))
    assert len({chunk.sample_rate for chunk in chunks}) == 1


def fail_after(worker, lives, error=WorkerLost):
    """Makes each of the worker's next utterances fail after so many chunks."""
    speak, lives = partial(type(worker.engine).speak, worker.engine), iter(lives)

    @asynccontextmanager
    async def mortal(request, **options):
        async with speak(request, **options) as utterance:
            events, life = utterance.events, next(lives, None)

            async def dying():
                chunks = count()
                async for item in events():
                    if hasattr(item, "pcm") and next(chunks) == life:
                        raise error("it has gone")
                    yield item

            utterance.events = dying
            yield utterance

    worker.engine.speak = mortal


class TestContract(Contract):
    @pytest.fixture
    async def synthesizer(self, stack):
        client, _ = await client_of(stack, ToneBackend(slots=2))
        yield client
        await idle(client)


class TestContractOfAnExtraEngine(Contract):
    @pytest.fixture
    def wanted(self):
        return SpeechRequest("other/1000")

    @pytest.fixture
    async def synthesizer(self, stack):
        client, _ = await client_of(stack, ToneBackend(0), extras={"other": ToneBackend(2)})
        yield client
        await idle(client)


async def test_a_burst_is_spread_by_slots_and_takes_them_all(stack):
    client, workers = await client_of(stack, ToneBackend(slots=4), ToneBackend(slots=2))

    async def slot(count):
        await asyncio.gather(
            *(stack.enter_async_context(client.speak(SpeechRequest())) for _ in range(count))
        )
        return [len(worker.engine._utterances) for worker in workers]

    assert [await slot(3), await slot(3)] == [[2, 1], [4, 2]]
    assert sum(await slot(1)) == 7
    status = await client.status()
    assert (status.active_requests, status.waiting_requests, status.max_concurrent) == (6, 7, 6)


async def test_a_worker_with_room_is_preferred_to_a_line_or_a_displacement(stack):
    slow = ToneBackend(slots=100)
    slow.headroom = AudioPace(0.7, threads=1)
    client, workers = await client_of(stack, slow, ToneBackend(slots=2))
    for delivery in ("stream", "call", "stream"):
        await stack.enter_async_context(client.speak(SpeechRequest(delivery=delivery)))
    assert [len(worker.engine._utterances) for worker in workers] == [1, 2]


async def test_a_worker_with_another_engine_is_left_out(stack, caplog):
    other = ToneBackend()
    other.name = "piper"
    client, _ = await client_of(stack, ToneBackend(), other)
    await client.refresh()
    await asyncio.gather(*(speak_whole(client, SpeechRequest(), "Hi.") for _ in range(3)))
    assert (other.started, [each.up for each in (await client.status()).workers]) == (
        [],
        [True, False],
    )
    assert "w1 is down: it runs piper, while w0 runs tone" in caplog.text


async def test_a_call_goes_on_from_the_piece_that_was_cut_off(stack):
    backends = ToneBackend(), ToneBackend()
    client, workers = await client_of(stack, *backends)
    call = Call(leg := BenchLeg(), client, ListenerConfig(WebRtcVad))
    running = asyncio.create_task(call.run(60))
    call.connected()
    call.say(Say(text=TEXT))
    await leg.play(1.0)
    # The leg plays faster than real time, so the engine needs a moment to regain its lead.
    (stream,) = workers[0].engine._utterances
    await until(lambda: len(backends[0].started) == 2 and not stream.has_credit)
    await workers[0].die()
    heard = []
    async with asyncio.timeout(60):
        while not leg.of("speech.ended"):
            await leg.play(0.1)
            heard.append(len("".join(event["text"] for event in leg.of("speech.word"))))
    assert (said(backends[0]), said(backends[1])) == (SENTENCES[:2], SENTENCES[1:])
    (ended,) = leg.of("speech.ended")
    assert (ended["reason"], ended["heard_text"], leg.of("error")) == ("completed", TEXT, [])
    # While words are said a second time, no new ones count as heard.
    assert max(heard.count(chars) for chars in heard) >= 9
    status = await client.status()
    assert ([each.up for each in status.workers], status.max_concurrent) == ([False, True], 4)
    call.end("hangup")
    await running


@pytest.mark.parametrize("delivery", ["call", "stream", "file"])
async def test_wherever_it_is_cut_off_no_piece_is_skipped_and_no_whole_one_repeated(
    stack, delivery
):
    rng, request = random.Random(delivery), SpeechRequest(delivery=delivery)
    client, (worker,) = await client_of(stack, ToneBackend())
    whole = sounding_samples(await speak_whole(worker.engine, request, TEXT))
    for life in [0, 9, 10, 11, *rng.sample(range(12, 38), 4)]:
        fail_after(worker, [life])
        chunks = await speak_whole(client, request, TEXT)
        check_spans(chunks, TEXT)
        ends = [each.span[1] for each in chunks if each.ends_piece]
        assert [TEXT[:end].strip()[-5:] for end in ends] == [s[-5:] for s in SENTENCES]
        broken = takewhile(lambda each: not each.ends_piece, reversed(chunks[:life]))
        again = sounding_samples(broken)
        extra = sounding_samples(chunks) - whole
        # These tones say even the space that a piece may start with.
        assert extra == pytest.approx(again and again + BREATH, abs=CHAR_S * 24000)


async def test_the_break_makes_no_click(stack):
    client, (worker,) = await client_of(stack, ToneBackend())
    fail_after(worker, [3])
    chunks = await speak_whole(client, SpeechRequest(), TEXT)
    last, breath = chunks[2].pcm[-1], chunks[3].pcm
    assert (breath[0], breath[-1]) == (last, 0)
    assert np.abs(np.diff(breath)).max() <= abs(last) / 100 + 1


async def test_text_and_cuts_that_come_while_no_worker_is_up_are_kept(stack):
    client, (first,) = await client_of(stack, ToneBackend())
    backend, chunks = ToneBackend(), []

    async def read(utterance):
        async for chunk in utterance:
            chunks.append(chunk)

    async with client.speak(SpeechRequest()) as utterance:
        reading = asyncio.create_task(read(utterance))
        utterance.add_text("Yes.")
        await until(lambda: chunks and chunks[-1].drained)
        await first.die()
        await until(lambda: utterance._splice.restarted)
        with pytest.raises(Unavailable):  # an HTTP client is not kept waiting
            await speak_whole(client, SpeechRequest(delivery="stream"), "No.")
        queued = asyncio.create_task(speak_whole(client, SpeechRequest(), "Next."))
        for words in (" one", " two"):
            utterance.add_text(words)
            utterance.end_piece()
        utterance.end_text()
        await stack.enter_async_context(tcp_worker(backend, port=first.server.port))
        await asyncio.gather(reading, queued)
    assert [text for text in said(backend) if text != "Next."] == ["one", "two"]
    check_spans(chunks, "Yes. one two")


async def test_it_does_not_wait_for_ever(stack):
    client, (worker,) = await client_of(stack, ToneBackend(), timeout_s=0.2)
    with pytest.raises(WorkerLost):
        async for _ in speak_through(client, SpeechRequest(), TEXT):
            await worker.die()


async def test_a_piece_that_kills_workers_is_not_let_at_them_all(stack):
    client, workers = await client_of(stack, *(ToneBackend() for _ in range(3)))
    with pytest.raises(WorkerLost):
        await speak_whole(client, SpeechRequest(), "explode now.")
    assert sum(worker.engine.stopped.is_set() for worker in workers) == 2


async def test_the_failure_of_a_server_behind_the_worker_is_not_retried(stack):
    client, (worker,) = await client_of(stack, backend := ToneBackend())
    fail_after(worker, [1], Unavailable)
    with pytest.raises(Unavailable, match="gone"):
        await speak_whole(client, SpeechRequest(), TEXT)
    assert said(backend) == SENTENCES[:1]


class Slower(ToneBackend):
    """Has another voice, at another rate."""

    def __init__(self):
        super().__init__()
        self.voices = Voices(["700"])

    def sample_rate(self, voice):
        return 8000

    def step(self, jobs):
        steps = super().step(jobs)
        return [p._replace(pcm=tone(len(p.pcm) / 24000, hz=700, rate=8000)) for p in steps]


async def test_the_fallback_voice_takes_over_at_the_same_rate(stack):
    extras, chunks = {"spare": (backend := Slower())}, []
    client, (worker,) = await client_of(stack, ToneBackend(), extras=extras, fallback_voice="700")
    before = await client.status()
    async for chunk in speak_through(client, SpeechRequest(), TEXT):
        chunks.append(chunk)
        if len(chunks) == 12:
            await worker.die()
    check_spans(chunks, TEXT)
    assert said(backend) == SENTENCES[1:]
    last = np.concatenate([c.pcm for c in chunks if c.piece_start == chunks[-1].piece_start])
    assert pitch(last) == pytest.approx(700, abs=5)
    assert len(last) == round((PAUSE_S + len(backend.started[-1].piece.text) * CHAR_S) * 24000)

    status = await client.status()
    assert (status.engine, status.workers[0].name) == (before.engine, "w0")
    assert (status.max_concurrent, [each.up for each in status.workers]) == (4, [False, True])
    assert (await speak_whole(client, SpeechRequest(delivery="stream"), "Hi."))[
        0
    ].sample_rate == 8000
    with pytest.raises(WorkerLost):
        await speak_whole(client, SpeechRequest(delivery="file"), "Hi.")


async def test_the_fallback_voice_says_all_of_a_piece_that_a_server_broke_off(stack):
    class Breaking(ToneBackend):
        def step(self, jobs):
            failure = {"done": True, "error": Unavailable("it broke off")}
            return [p._replace(**failure) if p.spoken_chars > 8 else p for p in super().step(jobs)]

    extras = {"spare": (backend := Slower())}
    client, _ = await client_of(stack, Breaking(), extras=extras, fallback_voice="700")
    check_spans(await speak_whole(client, SpeechRequest(), TEXT), TEXT)
    assert said(backend) == SENTENCES


async def test_the_largest_lexicon_follows_its_speech_to_each_worker_and_the_fallback(stack):
    backends, extras = (ToneBackend(), ToneBackend()), {"spare": (spare := Slower())}
    client, workers = await client_of(stack, *backends, extras=extras, fallback_voice="700")
    for worker in workers:
        fail_after(worker, [3])
    unused = [(f"{number:語>64}", "語" * 128) for number in range(199)]
    request = SpeechRequest(pronounce=(("the end", "Fin"), *unused))
    check_spans(await speak_whole(client, request, "The end comes."), "The end comes.")
    assert [piece for each in (*backends, spare) for piece in said(each)] == ["Fin comes."] * 3


async def test_a_cloned_voice_follows_its_speech_to_a_worker_that_joins_later(stack):
    class Cloner(ToneBackend):
        def __init__(self):
            super().__init__()
            self.voices = Voices(["440"], cloners=["tone"])

        def clone(self, reference, pcm):
            return len(pcm)

        def start(self, job):
            object.__setattr__(job, "voice", "440")
            return super().start(job)

    async def load():
        return tone(0.5)

    client, (first,) = await client_of(stack, Cloner())
    request, late = SpeechRequest(reference=Reference("ab", "Hi.", load)), None
    async for _ in speak_through(client, request, TEXT):
        if not late:
            await first.die()
            await stack.enter_async_context(tcp_worker(late := Cloner(), port=first.server.port))
    assert {job.prompt for job in late.started} == {12000}
