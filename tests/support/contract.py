"""What every `Synthesizer` must do.

A test class inherits `Contract`, and gives it the fixture `backend`, which has two slots.
"""

import asyncio
from dataclasses import dataclass, replace
from itertools import pairwise

import pytest

from media_server.audio.vad import WebRtcVad
from media_server.call.call import Call
from media_server.call.messages import Say
from media_server.turns.listener import ListenerConfig
from sayline_core.errors import InvalidRequest
from tests.support.doubles import BenchLeg, until
from tests.support.speaking import speak_whole
from tts_engine.engine.engine import Engine
from tts_engine.interface import LEAD_S, MAX_TEXT_CHARS, SpeechRequest, Synthesizer, Voices

FIRST, SECOND = "Of course.", " Please hold while I check your order."


async def idle(synthesizer):
    async def no_requests():
        return (await synthesizer.status()).active_requests == 0

    await until(no_requests)


def seconds(chunks):
    return sum(len(chunk.pcm) / chunk.sample_rate for chunk in chunks)


@dataclass
class _Always:
    """Makes the same request, whatever a call asks for."""

    synthesizer: Synthesizer
    request: SpeechRequest
    voices = Voices(["any"])

    def speak(self, _):
        return self.synthesizer.speak(self.request)


class Contract:
    # How long the two sentences may take to say.
    both_s = (2, 5)

    @pytest.fixture
    def wanted(self):
        return SpeechRequest()

    @pytest.fixture
    async def synthesizer(self, backend):
        async with Engine(backend).running() as engine:
            yield engine
            await idle(engine)

    async def test_lists_its_voices(self, synthesizer):
        status = await synthesizer.status()
        assert status.voices.known
        assert (status.voices, status.max_concurrent) == (synthesizer.voices, 2)

    async def test_spans_cover_the_text_in_order(self, synthesizer, wanted):
        chunks = await speak_whole(synthesizer, wanted, FIRST + SECOND)
        spans = [chunk.span for chunk in chunks]
        assert (spans[0][0], spans[-1][1]) == (0, len(FIRST + SECOND))
        assert all(a[0] <= a[1] == b[0] for a, b in pairwise(spans))
        assert [chunk.drained for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
        assert self.both_s[0] < seconds(chunks) < self.both_s[1]
        assert len({chunk.sample_rate for chunk in chunks}) == 1

    async def test_speaks_a_sentence_while_more_text_is_awaited(self, synthesizer, wanted):
        spans = []
        async with synthesizer.speak(wanted) as utterance:
            for char in FIRST:
                utterance.add_text(char)
            samples = 0
            async for chunk in utterance:
                samples += len(chunk.pcm)
                utterance.report_played(samples)
                if chunk.drained:
                    spans.append(chunk.span[1])
                if chunk.drained and len(spans) == 1:
                    utterance.add_text(SECOND)
                    utterance.end_text()
        assert spans == [len(FIRST), len(FIRST + SECOND)]

    async def test_stops_at_its_lead_until_it_hears_of_playback(self, synthesizer, wanted):
        chunks = []

        async def read(utterance):
            async for chunk in utterance:
                chunks.append(chunk)

        async with synthesizer.speak(wanted) as utterance:
            utterance.add_text(SECOND * 4)
            reader = asyncio.create_task(read(utterance))
            await until(lambda: seconds(chunks) >= LEAD_S - 1e-6)
            # The engine has the time to make twice its lead for another listener.
            await speak_whole(synthesizer, wanted, FIRST + SECOND)
            held = seconds(chunks)
            assert held < 2 * LEAD_S
            utterance.report_played(sum(len(chunk.pcm) for chunk in chunks))
            await until(lambda: seconds(chunks) >= held + LEAD_S - 1e-6)
            reader.cancel()

    async def test_a_full_engine_makes_one_wait_and_leaving_frees_a_slot(self, synthesizer, wanted):
        async def counts():
            status = await synthesizer.status()
            return status.active_requests, status.waiting_requests

        async def is_in_line():
            return await counts() == (2, 2)

        async with synthesizer.speak(wanted) as one, synthesizer.speak(wanted):
            one.add_text(SECOND * 4)
            async for chunk in one:
                if len(chunk.pcm):
                    break
            assert await counts() == (2, 1)
            third = asyncio.create_task(speak_whole(synthesizer, wanted, FIRST))
            await until(is_in_line)
        assert (await third)[-1].span[1] == len(FIRST)

    @pytest.mark.parametrize("text", ["", " \n", "*** ?!"])
    async def test_text_with_nothing_to_say_ends_cleanly(self, synthesizer, wanted, text):
        assert await speak_whole(synthesizer, wanted, text) == []

    async def test_refuses_bad_requests(self, synthesizer, wanted):
        with pytest.raises(InvalidRequest, match=r"'nöbody'; choose from \w|no voice yet"):
            await speak_whole(synthesizer, SpeechRequest("nöbody"), FIRST)
        async with synthesizer.speak(wanted) as utterance:
            with pytest.raises(InvalidRequest, match="at most"):
                utterance.add_text("a" * (MAX_TEXT_CHARS + 1))
            utterance.end_text()
            with pytest.raises(InvalidRequest, match="ended"):
                utterance.add_text("more")

    async def test_a_file_has_its_pieces_in_order(self, synthesizer, wanted):
        text = FIRST + SECOND + " " + FIRST
        chunks = await speak_whole(synthesizer, replace(wanted, delivery="file"), text)
        assert all(a.span[1] == b.span[0] for a, b in pairwise(chunks))
        assert chunks[-1].span[1] == len(text)
        starts = [chunk.piece_start for chunk in chunks if len(chunk.pcm)]
        assert (starts, len(set(starts))) == (sorted(starts), 3)

    async def test_speaks_in_a_call_until_the_caller_talks(
        self, synthesizer, wanted, caller_speech
    ):
        call = Call(leg := BenchLeg(), _Always(synthesizer, wanted), ListenerConfig(WebRtcVad))
        running = asyncio.create_task(call.run(60))
        call.connected()
        call.say(Say(text=SECOND * 8))
        async with asyncio.timeout(120):
            while not leg.of("speech.started"):
                assert not leg.of("speech.ended"), leg.events
                await leg.play(0.02)
        await leg.play(0.3)
        await leg.play(0.6, caller_speech)
        assert [event["reason"] for event in leg.of("speech.ended")] == ["barge_in"]
        assert leg.audio.any() and not leg.packets[-1].any()
        await idle(synthesizer)
        call.end("hangup")
        await running
