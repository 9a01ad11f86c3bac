"""Pause first, then decide: a whole call, with speech whose every word can be told by its pitch."""

import asyncio
import random
import re
from itertools import pairwise

import numpy as np
import pytest

from media_server.turns.detector import LATE_ANSWER_MS, MAX_PAUSED_MS
from stt_engine.interface import TranscriptionError
from tests.support.agent import ScriptedEar
from tests.support.audio import has_click, pitch, sounds
from tests.support.pitches import rigged, whole

TEXT = "400 500 600 700 800 900"


class Ear(ScriptedEar):
    def __init__(self, words):
        self.words, self.heard, self.listening = words, [], 0

    async def transcribe(self, pcm, language=None):
        self.heard.append(pcm)
        self.listening += 1
        try:
            if isinstance(self.words, Exception):
                raise self.words
            return await asyncio.Future() if self.words is None else self.words
        finally:
            self.listening -= 1


@pytest.fixture
async def rig():
    async with rigged() as rig:
        yield rig


async def test_a_cough_pauses_the_voice_which_goes_on_from_the_start_of_the_word(rig):
    rig.tell("say", text=TEXT)
    await rig.run(0.8)
    await rig.sound(0.16)
    assert rig.call.describe()["paused"]
    await rig.run(3)
    assert rig.story == "started paused resumed completed"
    assert rig.words == [*whole(400, 500), (600, False), *whole(600, 700, 800, 900)]
    (_, stopped_s), (resumed_s, _) = sounds(rig.audio)[2:4]
    assert (stopped_s < 0.8 + 0.12, resumed_s < 0.96 + 0.55) == (True, True)
    assert not has_click(rig.audio, hz=900)
    (ended,) = rig.of("speech.ended")
    assert (ended["heard_text"], ended["played_ms"]) == (TEXT, 6 * 340)


async def test_a_second_cough_goes_back_to_the_same_word(rig):
    rig.tell("say", text=TEXT)
    await rig.run(0.8)
    for _ in range(2):
        await rig.sound(0.12)
        await rig.run(0.5)
    await rig.run(2)
    assert rig.words == [*whole(400, 500), *[(600, False)] * 2, *whole(600, 700, 800, 900)]


async def test_speech_ends_it_at_the_word_where_it_paused(rig):
    rig.tell("say", text=TEXT)
    await rig.run(0.8)
    await rig.sound(0.5)
    await rig.run(1)
    assert rig.story == "started paused caller.started barge_in caller.stopped"
    assert rig.words == [*whole(400, 500), (600, False)]
    assert rig.of("speech.ended")[0]["heard_text"] == "400 500"


async def test_a_noise_while_the_reply_is_prepared_holds_it_and_loses_nothing(rig):
    rig.engine.ready.clear()
    rig.tell("say", text="400 500")
    await rig.sound(0.16)
    rig.engine.ready.set()
    await rig.run(0.3)
    assert not rig.audio.any()
    await rig.run(1.5)
    assert (rig.story, rig.words) == ("started completed", whole(400, 500))


async def test_it_resumes_though_no_more_packets_come(rig):
    rig.tell("say", text=TEXT)
    await rig.run(0.5)
    await rig.sound(0.12)
    await rig.run(3, level=0)
    assert rig.story == "started paused resumed completed"


async def test_what_is_not_interruptible_is_not_paused(rig):
    rig.tell("say", text="400 500", interruptible=False)
    await rig.run(0.1)
    await rig.sound(0.16)
    await rig.run(1)
    assert rig.words == whole(400, 500)


@pytest.mark.parametrize(
    ("seconds", "words", "end"),
    [
        (0.4, "Mm-hmm.", "resumed completed"),
        (0.14, "Stop!", "caller.started barge_in caller.stopped"),
        (0.4, TranscriptionError("it is down"), "caller.started barge_in caller.stopped"),
        (0.14, RuntimeError("a bug"), "resumed completed"),
        (0.4, None, "caller.started barge_in caller.stopped"),
        (0.14, None, "resumed completed"),
    ],
    ids=str,
)
async def test_with_a_transcriber(seconds, words, end):
    async with rigged(ear := Ear(words)) as rig:
        rig.tell("say", text=TEXT)
        await rig.run(0.8)
        await rig.sound(seconds)
        await rig.run(3)
        assert rig.story == f"started paused {end}"
        await rig.run(LATE_ANSWER_MS / 1000 - 2.8)
        assert (rig.story, ear.listening) == (f"started paused {end}", 0)
    ((first_s, last_s),) = sounds(*ear.heard, rate=16000)
    assert (first_s > 0.25, last_s - first_s) == (True, pytest.approx(seconds, abs=0.01))


async def test_a_short_yes_in_silence_is_a_turn():
    async with rigged(Ear("Yes.")) as rig:
        await rig.sound(0.24)
        await rig.run(0.6)
        assert rig.story == "caller.started caller.stopped"


async def test_the_word_lists_are_settings():
    async with rigged(Ear("Ja, genau.")) as rig:
        rig.tell("say", text=TEXT)
        for settings in ({"backchannels": ["ja", "genau"]}, {"stop_words": ["Ja"]}):
            rig.tell("configure", **settings)
            await rig.run(0.4)
            await rig.sound(0.4)
            await rig.run(0.3)
        assert rig.story == "started paused resumed paused caller.started barge_in"


async def test_hanging_up_cancels_a_transcription():
    async with rigged(ear := Ear(None)) as rig:
        rig.tell("say", text=TEXT)
        await rig.sound(0.3)
        await rig.run(0.3)
        assert ear.listening
    assert not ear.listening


async def test_with_push_to_talk_only_the_button_counts(rig):
    rig.tell("talk", pressed=True)
    rig.tell("configure", push_to_talk=True)
    rig.tell("say", text=TEXT)
    await rig.sound(0.8)
    rig.tell("talk", pressed=True)
    rig.tell("say", text=TEXT)
    await rig.run(1)
    rig.tell("talk", pressed=False)
    assert rig.story == "error started caller.started barge_in barge_in caller.stopped"
    assert rig.words == [*whole(400, 500), (600, False)]


async def test_word_events_come_as_each_word_ends_and_only_on_request(rig):
    rig.tell("say", text="400")
    await rig.run(0.6)
    rig.tell("configure", word_events=True)
    rig.tell("say", text="400 500  600 700")
    await rig.run(0.8)
    await rig.sound(0.12)
    await rig.run(2)
    events = rig.of("speech.word")
    assert [event["text"] for event in events] == ["400", " 500", "  600", " 700"]
    times = [event["played_ms"] for event in events]
    assert times == pytest.approx([330, 670, 1010, 1350], abs=20)


@pytest.mark.parametrize("seed", range(25))
async def test_in_any_order_each_ends_once_is_then_silent_and_never_stays_paused(seed):
    chance, said = random.Random(seed), []
    async with rigged(ear := Ear("") if seed % 2 else None) as rig:
        rig.tell("configure", word_events=True)
        for _ in range(50):
            match chance.randrange(12):
                case 0 | 1 | 2:
                    said.append(str(500 + 200 * len(said)))
                    text = " ".join([said[-1]] * chance.randrange(5))
                    rig.tell("say", id=said[-1], text=text, interruptible=chance.random() < 0.8)
                case 3:
                    rig.tell("interrupt")
                case 4:
                    name = chance.choice(["barge_in", "push_to_talk"])
                    rig.tell("configure", **{name: chance.random() < 0.2 + 0.6 * (name[0] == "b")})
                case 5:
                    rig.tell("talk", pressed=chance.random() < 0.5)
                case 6 | 7 | 8:
                    if ear:
                        ear.words = chance.choice(["yeah", "stop", "what", None])
                    await rig.sound(chance.choice([0.1, 0.1, 0.16, 0.4, 1]))
                    await rig.run(0.06)
                case _:
                    await rig.run(chance.random(), level=chance.choice([0, 10]))
        while rig.call.describe()["queued"]:
            assert len(rig.packets) < 10_000
            await rig.run(0.2)
        await rig.run(0.1)

    assert sorted(event["id"] for event in rig.of("speech.ended")) == sorted(said)
    pitches = [pitch(packet) if packet.any() else 0 for packet in rig.packets]
    for id in said:
        own = [(at, e) for at, e in zip(rig.stamps, rig.events, strict=True) if e.get("id") == id]
        story = " ".join(e["type"].removeprefix("speech.") for _, e in own)
        assert re.fullmatch(
            r"(started (word |paused (word )*resumed )*(paused (word )*)?)?ended", story
        )
        ended_at, ended = own[-1]
        assert "".join(e.get("text", "") for _, e in own) == ended["heard_text"]
        assert not any(abs(hz - int(id)) < 60 for hz in pitches[ended_at + 1 :])
        for (at, event), (until, _) in pairwise(own):
            if event["type"] == "speech.paused":
                assert not any(pitches[at + 1 : until])
                assert (until - at) * 20 < MAX_PAUSED_MS + 500


async def test_a_gap_that_the_transport_fills_in_afterwards_is_not_counted_twice(rig):
    await rig.sound(0.5)
    await rig.run(0.4, level=0)
    rig.line.hear(np.zeros(6400, np.int16))
    assert rig.story == "caller.started"
    await rig.run(0.16)
    assert rig.story == "caller.started caller.stopped"
